"""The sectioned binary format of CNTK v1."""

from collections.abc import Callable

import convertor

MAGIC = "BCN\0".encode("utf-16-le")


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "cntk-v1",
            description="CNTK v1 model (NDL, BrainScript, save_as_legacy_model)",
            suffixes=(".model", ".dnn", ".cmf"),
            sniff=lambda data: data[: len(MAGIC)] == MAGIC,
            reader="convertor_cntk_v1.reader:read",
            writer="convertor_cntk_v1.writer:write",
            options="convertor_cntk_v1.writer:Settings",
            describer="convertor_cntk_v1.trainer_state:describe",
            dialect="cntk",
            dtypes=("float32", "float64"),
            mixes_dtypes=False,
            whole_graph=True,
            literal=True,
        )
    )
