"""Explains why a file cannot be read: it is an archive, a web page, a Git LFS pointer, and so on."""

from __future__ import annotations

import os
import re
from pathlib import Path

from convertor.core.errors import ConvertorError, NotAModelError
from convertor.core.files import LFS_HINT, is_lfs_pointer, kind_of_archive
from convertor.core.registry import installed
from convertor.core.staging import INTERRUPTED

_HEAD_BYTES = 1 << 16
_PLACEHOLDER_BYTES = 1 << 12
_SCANNED_BYTES = 1 << 26
_EXPORT = "export the model to ONNX with the framework that wrote it"

# What Git LFS holds in a project besides its models. An archive is here, since a folder conversion opens none.
_OTHER_ENDINGS = re.findall(
    r"\w+",
    """dll exe so dylib lib a o obj pdb pyd pyc jar class msi whl nupkg apk aar wasm
    zip gz tgz bz2 xz zst 7z rar tar cab iso
    png jpg jpeg jfif gif bmp tif tiff webp ico svg psd pgm ppm wav mp3 flac ogg sph pcm mp4 avi mov mkv webm wmv
    pdf doc docx ppt pptx xls xlsx ttf otf woff woff2 fbx unitypackage
    txt csv tsv json xml html md log ipynb py cs cpp js ctf cbf mlf scp htk mfc fbank chunk ark lats
    npy npz mat h5 hdf5 pkl pickle pt pth parquet db sqlite mdb ckp""",
)

_BINARY = [
    (rb"PK\x03\x04.{26,300}?data\.pkl|\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch file", _EXPORT),
    (rb"PK\x03\x04.{26,300}?\.npy", "a zip archive of NumPy arrays (.npz)", "name a model file"),
    (rb"\x89HDF\r?\n", "an HDF5 file, as Keras saves", _EXPORT),
    (rb"\x80[\x02-\x05][\x95c}\](]", "a Python pickle, as PyTorch saves", _EXPORT),
    (
        rb"B\0V\0e\0r\0s\0i\0o\0n\0\0\0.{8}E\0V|B\0C\0K\0P\0",
        "trainer state; the model is the file beside it",
        "use the same path without .ckp",
    ),
]
_TEXT = [
    (
        rb"(?i)\A\W*(<!--.*?-->\s*|<\?xml.*?>\s*)*<(!doctype\s+html|html|head|body)\b",
        "a web page, saved in place of the model",
        "download the file itself; on GitHub, use the Raw link",
    ),
    (
        rb"(?im)^[^#\n]*?(\b(BrainScript|NDL|Simple)NetworkBuilder\b|\b(ndlMacros|modelPath|(feature|output)Nodes)\s*="
        rb"|=\s*(Input|InputValue|ImageInput|SparseInput|LearnableParameter|Parameter|ParameterTensor)\s*[({]"
        rb"|\b(Dense|Linear|Convolutional|RecurrentLSTM)Layer\s*[({]|\baction\s*=\s*\"?(train|eval|test|write|edit)\b)",
        "a BrainScript or NDL source: it describes a network, but holds no trained weights",
        "convert the file that training wrote; the source names it as modelPath",
    ),
]


class PlaceholderError(NotAModelError):
    """The file only stands in for a model. The conversion of a folder counts it as failed, not as skipped."""


def placeholder(data: memoryview) -> PlaceholderError | None:
    head = bytes(data[:_PLACEHOLDER_BYTES])
    if is_lfs_pointer(head):
        return PlaceholderError("this is a Git LFS pointer, not the model itself", LFS_HINT)
    if head.startswith(INTERRUPTED.encode()):
        return PlaceholderError(INTERRUPTED.rstrip("."), os.fsdecode(head[len(INTERRUPTED) :]).strip())
    return None


def stands_for_model(path: Path, data: memoryview) -> bool:
    """Whether the file is a placeholder, and may stand for a model. Only its name can say that it does not."""
    if placeholder(data) is None:
        return False
    endings = [each[1:].lower() for each in path.suffixes if not each[1:].isdigit()]
    if any(format.reader and format.has_ending_of(path) for format in installed().formats.values()):
        return True
    # Models have all kinds of names, such as `cntkSpeech.dnn.3`, `model.bin` or `final`.
    return not endings or endings[-1] not in _OTHER_ENDINGS


def unknown_format(data: memoryview) -> ConvertorError:
    """The error for a file that no format recognizes."""
    head = bytes(data[:_HEAD_BYTES])
    if not head:
        return NotAModelError("the file is empty", "copy or download it again")
    for pattern, what, hint in _BINARY:
        if re.match(pattern, head, re.DOTALL):
            return NotAModelError(f"this is {what}", hint)
    if archive := kind_of_archive(head):
        return NotAModelError(f"this is {archive}", "unpack it, and convert the model inside")
    ascii_only = re.sub(rb"[\0\x80-\xff]", b"", head)
    if not re.search(rb"[\x01-\x08\x0e-\x19]", ascii_only):
        lines = b"\n".join(line[:300] for line in ascii_only.splitlines())
        for pattern, what, hint in _TEXT:
            if re.search(pattern, lines):
                return NotAModelError(f"this is {what}", hint)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return NotAModelError("this is text, but not UTF-8", "if it is a DOT file, save it as UTF-8")
    unknown = NotAModelError("unknown format", "`convertor formats` lists the formats that can be read")
    return line_end_damage(data) or unknown


def line_end_damage(data: memoryview) -> ConvertorError | None:
    """The error for a binary file that seems to have been copied as text. Use it only after reading has failed."""
    content = bytes(data[:_SCANNED_BYTES])
    if b"\0" not in content or content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return None
    feeds, pairs = content.count(b"\n"), content.count(b"\r\n")
    # By chance, one line feed in 256 follows a carriage return.
    if feeds == pairs > 1:
        evidence = "every LF byte has a CR before it"
    elif pairs == 0 and feeds * content.count(b"\r") > 20 * len(content):
        evidence = "no LF byte has a CR before it"
    else:
        return None
    return ConvertorError(
        f"the file was damaged by line-end conversion: {evidence}",
        "fetch it again in binary mode; in Git, mark such files `binary` in .gitattributes",
    )
