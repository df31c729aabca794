"""NumPy's .npz files as a format for weights."""

import convertor


def looks_like_npz(data: memoryview) -> bool:
    """A zip archive whose first member is an array. Any other zip archive is not ours to claim."""
    name_length = int.from_bytes(data[26:28], "little")
    return data[:4] == b"PK\x03\x04" and bytes(data[30 : 30 + name_length]).endswith(b".npy")


@convertor.hookimpl
def register_formats(register):
    register(
        convertor.Format(
            "npz",
            description="NumPy arrays without a graph, for --weights",
            suffixes=(".npz",),
            sniff=looks_like_npz,
            reader="convertor_npz.reader:read",
            writer="convertor_npz.writer:write",
            whole_graph=True,
            weights_only=True,
        )
    )
