"""NumPy's .npz and .npy files as data."""

from __future__ import annotations

from collections.abc import Callable

import convertor


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "npz",
            description="NumPy arrays by name, laid out like the inputs of the ONNX export",
            sniff=lambda head: head.startswith((b"PK\3\4", b"PK\5\6")),
            reader="convertor_numpy.reader:read_npz",
        )
    )
    register(
        convertor.DataFormat(
            "npy",
            description="One NumPy array, for a model with one input",
            sniff=lambda head: head.startswith(b"\x93NUMPY"),
            reader="convertor_numpy.reader:read_npy",
        )
    )
