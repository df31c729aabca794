"""The safetensors format: named arrays, and no graph."""

import re
from collections.abc import Callable

import convertor

# The header's length, which is far below 4 GB, and then the start of a JSON object.
_START = re.compile(rb'.{4}\0{4}\s*\{\s*["}]', re.DOTALL)


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "safetensors",
            description="Named weights without a graph, for --weights",
            suffixes=(".safetensors",),
            sniff=lambda data: _START.match(data) is not None,
            reader="convertor_safetensors.parameters:read",
            writer="convertor_safetensors.parameters:write",
            whole_graph=True,
            weights_only=True,
        )
    )
