""".npz → a model that has parameters and nothing else."""

import io
import zipfile

import numpy as np

from convertor import ConvertorError, Source
from convertor.ir import Graph, Model, Tensor


def read(source: Source) -> Model:
    try:
        tensors = _tensors(source.data)
    except Exception as error:  # For a damaged file, zipfile and NumPy raise a dozen unrelated types.
        hint = "copy it again, or save plain arrays with numpy.savez"
        raise ConvertorError(f"it is damaged, or is no .npz file of numbers: {error}", hint) from error
    graph = Graph()
    for name, tensor in tensors.items():
        graph.add_parameter(name, tensor)
    return Model(graph, "cntk")


def _tensors(data: memoryview) -> dict[str, Tensor]:
    tensors = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            name = member.orig_filename.removesuffix(".npy")
            # One wrong length in the archive's directory turns the later entries into a comment.
            if name in tensors or member.comment:
                raise ValueError(f"the entry for {name!r} is repeated or malformed")
            # Reading a member to its end checks its CRC.
            array = np.lib.format.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
            if array.dtype.kind not in "biufc":
                raise ValueError(f"{name!r} holds {array.dtype}")
            tensors[name] = Tensor(array.astype(array.dtype.newbyteorder("="), copy=False))
    return tensors
