"""Gives the stream `image`, and where the classes are known the stream `label`."""

from __future__ import annotations

import base64
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convertor import ConvertorError, DataSource, Samples, about, in_chunks
from convertor.ir import Array
from convertor_images import ENDINGS, is_image
from convertor_images.pixels import MOST_PIXELS, decode

_CHUNK_BYTES, _CHUNK_IMAGES = 1 << 25, 1024
_ENDING = re.compile(rf"(?i)\.({ENDINGS})$")
_SYSTEM_FILE = re.compile(r"(?i)\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini")
_MOST_NAMED = 5
# The class follows a tab or, after an image's ending, spaces or a comma.
_CLASS = re.compile(rf"(?i)\t[^\t]*$|(?<=\.)(?:{ENDINGS})(\"?[ ,;]+[^\s/\\]+)$")


class _Image(NamedTuple):
    pixels: Array
    name: str
    label: str
    line: int = 0
    key: str | None = None


def read_map(source: DataSource) -> Iterator[dict[str, Any]]:
    with ExitStack() as files:
        archives = cache(lambda path: files.enter_context(zipfile.ZipFile(path)))

        def pixels(listed: str) -> Array:
            container, _, member = listed.replace("\\", "/").partition("@/")
            try:
                if not member:
                    return decode(source.locate(listed), listed)
                with archives(source.locate(container)).open(member) as stored:
                    return decode(BytesIO(stored.read(8 * MOST_PIXELS)), listed)
            except (OSError, KeyError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise ConvertorError(f"cannot read the image {listed}: {error}") from error

        def image(number: int, line: str) -> _Image:
            key, listed, label = _columns(line)
            with about(f"line {number}"):
                return _Image(pixels(listed), listed, label, number, key)

        yield from _chunks(source, (image(number, line) for number, line in source.lines()))


def read_base64(source: DataSource) -> Iterator[dict[str, Any]]:
    """A line is an optional key, a class and the image, with tabs between them."""

    def image(number: int, line: str) -> _Image:
        if len(columns := line.split("\t")) not in (2, 3):
            raise ConvertorError(f"line {number}: expected a class and an image in base64, optionally after a key")
        key = columns[0].strip() if len(columns) == 3 else None
        try:
            content = base64.b64decode(columns[-1].strip(), validate=True)
        except ValueError as error:
            raise ConvertorError(f"line {number}: the image is not in base64: {error}") from error
        with about(f"line {number}"):
            pixels = decode(BytesIO(content), "<base64>")
        return _Image(pixels, key or f"line {number}", columns[-2].strip(), number, key)

    return _chunks(source, (image(number, line) for number, line in source.lines()))


def _columns(line: str) -> tuple[str | None, str, str]:
    """The key if there is one, the path and the class."""
    found = None if _ENDING.search(line) else _CLASS.search(line)
    cut = max(found.start(), found.start(1)) if found else len(line)
    key, _, path = line[:cut].strip().rpartition("\t")
    return key.strip() or None, path.strip(' "'), line[cut:].strip(' \t,;"')


def read_images(source: DataSource) -> Iterator[dict[str, Any]]:
    """In a folder, an image's class is the name of the folder that it lies in."""
    root = source.path if source.path.is_dir() else source.path.parent
    paths = _images_below(source) if source.path.is_dir() else [source.path]

    def images() -> Iterator[_Image]:
        for done, path in enumerate(paths):
            source.progress(done, len(paths))
            name = path.relative_to(root).as_posix()
            yield _Image(decode(path, name), name, path.absolute().parent.name)

    return _chunks(source, images())


def _images_below(source: DataSource) -> list[Path]:
    """The user is told of everything else in the folder, since a score over fewer images would look just as right."""
    images, others = list[Path](), list[str]()
    pending = [(source.path, {source.path.resolve()})]
    while pending:
        folder, around = pending.pop()
        for path in folder.iterdir():
            if _SYSTEM_FILE.fullmatch(path.name):
                continue
            name, is_hidden = path.relative_to(source.path).as_posix(), path.name.startswith(".")
            if not (is_hidden or path.exists()):
                raise ConvertorError(f"{name} is a link to {path.readlink()}, which does not exist")
            if path.is_dir() and not is_hidden and (real := path.resolve()) not in around:
                pending.append((path, around | {real}))
            elif path.is_file() and not is_hidden and (_ENDING.search(name) or _starts_as_image(path)):
                images.append(path)
            else:
                others.append(name)
    if not images:
        raise ConvertorError("this folder holds no images")
    if others:
        rest = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        source.warn(f"left out, as hidden or not an image: {', '.join(sorted(others)[:_MOST_NAMED])}{rest}")
    return sorted(images)


def _starts_as_image(path: Path) -> bool:
    with path.open("rb") as file:
        return is_image(file.read(64))


def _chunks(source: DataSource, images: Iterable[_Image]) -> Iterator[dict[str, Any]]:
    for group in in_chunks(images, lambda each: max(each.pixels.nbytes, _CHUNK_BYTES // _CHUNK_IMAGES), _CHUNK_BYTES):
        yield _streams(source, group)


def _streams(source: DataSource, images: list[_Image]) -> dict[str, Any]:
    pixels, names, _, numbers, own_keys = zip(*images, strict=True)
    lines, keys = np.array(numbers) if numbers[0] else None, None if None in own_keys else own_keys
    samples = Samples(pixels, kind="images", lines=lines, names=names, keys=keys, options=source.options)
    streams: dict[str, Any] = {"image": samples}
    if source.labels is not None:
        streams["label"] = partial(_classes, source, images, samples)
    return streams


def _classes(source: DataSource, images: list[_Image], like: Samples) -> Samples:
    numbers = {name: number for number, name in enumerate(source.label_names)}
    classes = []
    for each in images:
        is_number = re.fullmatch(r"([0-9]{1,9})(\.0*)?", each.label)
        if not is_number and each.label not in numbers:
            place = f"line {each.line}" if each.line else each.name
            raise ConvertorError(f"{place}: the class {each.label!r} is neither a number nor a name in --label-names")
        # A map file has class numbers, and a folder's name may be a class name such as "1999".
        classes.append(
            int(is_number[1]) if is_number and (each.line or each.label not in numbers) else numbers[each.label]
        )
    return Samples(np.array(classes), lines=like.lines, keys=like.keys)
