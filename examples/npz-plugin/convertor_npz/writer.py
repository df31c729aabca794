"""The parameters of a model → .npz."""

import zipfile

import numpy as np

from convertor import ConvertorError, Target
from convertor.ir import Model, named_parameters


def write(model: Model, target: Target) -> None:
    parameters = named_parameters(model.graph)
    if not parameters:
        raise ConvertorError("the model has no parameters to save")
    # numpy.savez takes the names as keywords, so it could not save one that is called "file".
    with zipfile.ZipFile(target.file, "w") as archive:
        for name, value in parameters.items():
            if not hasattr(np, value.tensor.dtype):
                raise ConvertorError(f"{name!r} is {value.tensor.dtype}, which .npz cannot hold")
            with archive.open(_member(name), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(value.tensor.numpy(), order="C"), allow_pickle=False)


def _member(name: str) -> zipfile.ZipInfo:
    if any("\ud800" <= letter <= "\udfff" for letter in name) or len(name.encode()) > 65_000:
        raise ConvertorError(f"a zip archive cannot hold the name {name[:80]!r}")
    member = zipfile.ZipInfo()  # Its date is fixed, so the same model gives the same bytes.
    member.filename = f"{name}.npy"  # The constructor would change it as if it were a path.
    member.create_system = 3  # The default differs on Windows.
    return member
