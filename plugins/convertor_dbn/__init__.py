"""The format of DBN.exe, Microsoft's speech network trainer before CNTK."""

from collections.abc import Callable

import convertor


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "dbn",
            description="DBN.exe speech model: a chain of affine layers",
            suffixes=(".dbn",),
            sniff=lambda data: bytes(data[:4]) in (b"DBN\n", b"DBN\0"),
            reader="convertor_dbn.reader:read",
            writer="convertor_dbn.writer:write",
            dialect="cntk",
            dtypes=("float32",),
            whole_graph=True,
            drops_softmax=True,
        )
    )
