"""Stream definitions, image transforms and deserializers, as the files and settings that `read_data` takes."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convertor import DataFile, read_data
from convertor.compat.axes import shape_tuple
from convertor.compat.errors import UnsupportedError, require_defaults
from convertor.compat.variables import Record

StreamDefs = Record


def StreamDef(
    field: str | None = None,
    shape: Any = None,
    is_sparse: bool = False,
    transforms: Any = None,
    context: Any = None,
    scp: Any = None,
    mlf: Any = None,
    broadcast: Any = None,
    defines_mb_size: bool = False,
    max_sequence_length: int = 65535,
) -> Record:
    require_defaults("StreamDef", broadcast=(bool(broadcast), False), max_sequence_length=(max_sequence_length, 65535))
    given = {"dim": shape, "transforms": transforms, "context": context, "scp": scp, "mlf": mlf}
    settings = {key: value for key, value in given.items() if value is not None}
    return Record(settings, stream_alias=field, is_sparse=is_sparse or bool(mlf), defines_mb_size=defines_mb_size)


class StreamInformation:
    """A stream of a source, and its key in a minibatch."""

    def __init__(
        self, name: str, stream_id: int, storage_format: str, dtype: Any, shape: Any, defines_mb_size: bool = False
    ) -> None:
        self.name = self.m_name = name
        self.m_id, self.storage_format, self.dtype = stream_id, storage_format, dtype
        self.sample_shape, self.defines_mb_size = shape_tuple(shape), defines_mb_size


@dataclass
class Deserializer:
    kind: str
    files: list[DataFile]
    streams: list[StreamInformation]
    mean: Any = None
    class_numbers: list[str] = field(default_factory=list)
    """The streams that hold a class's number in place of a one-hot row."""
    grayscale: bool = False

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "grayscale":
            raise UnsupportedError(f"the deserializer setting {key!r}")
        self.grayscale = bool(value)

    def check_channels(self) -> None:
        """Unless both settings agree, CNTK's reader scrambles the pixels."""
        if self.kind.startswith("image") and self.streams[0].sample_shape[0] != (1 if self.grayscale else 3):
            raise UnsupportedError(
                "reading other images than colour ones, or with deserializer['grayscale'] grey ones,"
            )


class _Transform(NamedTuple):
    kind: str
    options: Mapping[str, Any]


def _pair(given: Any) -> str:
    return ":".join(map(str, given if isinstance(given, tuple | list) else [given]))


def crop(
    crop_type: str = "center",
    crop_size: Any = 0,
    side_ratio: Any = 0.0,
    area_ratio: Any = 0.0,
    aspect_ratio: Any = 1.0,
    jitter_type: str = "none",
) -> _Transform:
    sizes = {"cropSize": crop_size, "sideRatio": side_ratio, "areaRatio": area_ratio, "aspectRatio": aspect_ratio}
    options = {key: _pair(value) for key, value in sizes.items()}
    return _Transform("crop", options | {"cropType": crop_type, "jitterType": jitter_type})


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> _Transform:
    options = {"interpolations": interpolations, "scaleMode": scale_mode, "padValue": pad_value}
    return _Transform("scale", options | {"width": width, "height": height, "channels": channels})


def mean(filename: Any) -> _Transform:
    return _Transform("mean", {"meanFile": filename or None})


def color(brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0) -> _Transform:
    if brightness_radius or contrast_radius or saturation_radius:
        raise UnsupportedError("the random transform `color`")
    return _Transform("color", {})


def _stream(name: str, definition: Record, shape: Any, *, sparse: bool) -> StreamInformation:
    return StreamInformation(name, 0, "sparse" if sparse else "dense", np.float32, shape, definition.defines_mb_size)


def _existing(filename: Any) -> Any:
    if not os.path.exists(filename):
        raise RuntimeError(f"error opening file '{filename}': it does not exist")
    return filename


def _plain(kind: str, filename: Any, streams: Mapping[str, Record]) -> Deserializer:
    names = {name: each.stream_alias or name for name, each in streams.items()}
    found = [
        _stream(name, each, math.prod(shape_tuple(each.dim)), sparse=each.is_sparse) for name, each in streams.items()
    ]
    sizes = {each.name: each.sample_shape[0] for each in found if each.storage_format == "sparse"}
    return Deserializer(kind, [DataFile(_existing(filename), kind, streams=names, sizes=sizes)], found)


def CTFDeserializer(filename: Any, streams: Mapping[str, Record]) -> Deserializer:
    return _plain("ctf", filename, streams)


def CBFDeserializer(filename: Any, streams: Mapping[str, Record] | None = None) -> Deserializer:
    """The file knows its streams, their sizes and whether they are sparse."""
    stored = next(read_data(DataFile(_existing(filename), "cbf")))
    fields = {name: each.stream_alias or name for name, each in (streams or {}).items()} or {
        name: name for name in stored
    }
    if missing := set(fields.values()) - stored.keys():
        raise RuntimeError(f"{filename} has no stream {min(missing)!r}")
    streams = {
        name: StreamDef(
            own,
            stored[own].size or stored[own].values.shape[1:],
            is_sparse=stored[own].indices is not None,
            defines_mb_size=bool(streams and streams[name].defines_mb_size),
        )
        for name, own in fields.items()
    }
    return _plain("cbf", filename, streams)


def _images(kind: str, filename: Any, streams: Mapping[str, Record]) -> Deserializer:
    names = {name: each.stream_alias for name, each in streams.items()}
    if sorted(names.values()) not in (["image"], ["image", "label"]):
        raise ValueError("an image deserializer has one stream of the field 'image', and one of the field 'label'")
    image = next(name for name, own in names.items() if own == "image")
    steps = [each for each in streams[image].get("transforms", []) if each.kind != "color"]
    if (kinds := [each.kind for each in steps]) != [each for each in ("crop", "scale", "mean") if each in kinds]:
        raise UnsupportedError("any order of transforms but crop, scale, mean")
    options = {key: value for each in steps for key, value in each.options.items()}
    mean_file, labels = options.pop("meanFile", None), [name for name in names if name != image]
    file = DataFile(_existing(filename), kind, options, streams=names, labels="label" if labels else None)
    if "scale" in kinds:
        shape: tuple[int, ...] = options["channels"], options["height"], options["width"]
    else:
        shape = 3, *_common_size(file, image)
    found = [_stream(image, streams[image], shape, sparse=False)]
    found += [_stream(name, streams[name], streams[name].dim, sparse=True) for name in labels]
    return Deserializer(kind, [file], found, mean_file, labels)


def _common_size(file: DataFile, stream: str) -> tuple[int, int]:
    """The height and width that all images have, after the crop if there is one."""
    sizes: set[tuple[int, int]] = set()
    for images in (chunk[stream] for chunk in read_data(file, streams=[stream])):
        cut = images.options and images.options.crop
        sizes |= {cut.size_in(*each.shape[:2]) if cut else each.shape[:2] for each in images.values}
    if len(sizes) > 1:
        raise RuntimeError("the images differ in size, so they need the transform `scale`")
    return sizes.pop()


def ImageDeserializer(filename: Any, streams: Mapping[str, Record]) -> Deserializer:
    return _images("image-map", filename, streams)


def Base64ImageDeserializer(filename: Any, streams: Mapping[str, Record]) -> Deserializer:
    return _images("image-base64", filename, streams)


def HTKFeatureDeserializer(streams: Mapping[str, Record]) -> Deserializer:
    files, found = [], []
    for name, each in streams.items():
        before, after = each.get("context", (0, 0))
        options = {"contextWindow": f"{before}:{after}"} if before or after else {}
        files.append(DataFile(_existing(each.scp), "htk-script", options, streams={name: "features"}))
        found.append(_stream(name, each, each.dim * (1 + before + after), sparse=False))
    return Deserializer("htk", files, found)


def HTKMLFDeserializer(
    label_mapping_file: Any, streams: Mapping[str, Record], phoneBoundaries: bool = False
) -> Deserializer:
    """Its one file is not read by itself, but goes with the features as their labels."""
    require_defaults("HTKMLFDeserializer", phoneBoundaries=(phoneBoundaries, False))
    ((name, each),) = streams.items()
    mlf, *more = each.mlf if isinstance(each.mlf, list) else [each.mlf]
    if more:
        raise UnsupportedError("a stream with several MLFs")
    file = DataFile(_existing(mlf), streams={name: str(mlf)}, label_names=label_mapping_file or None)
    return Deserializer("mlf", [file], [_stream(name, each, each.dim, sparse=True)], class_numbers=[name])
