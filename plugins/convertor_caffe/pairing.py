"""Finds the prototxt for a caffemodel, or the caffemodel for a prototxt."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from convertor import ConvertorError, Source, about, listing, require
from convertor_caffe.caffemodel import Caffemodel
from convertor_caffe.graph import NetGraph, build
from convertor_caffe.net import Net
from convertor_caffe.prediction import WEIGHTED, is_for_deployment, prediction_layers
from convertor_caffe.prototxt import parse_prototxt
from convertor_caffe.sniffing import looks_like_caffemodel, looks_like_prototxt, text_of

_PROTOTXT = re.compile(r"(\.(prototxt|proto|pbtxt|pt|txt))+$", re.IGNORECASE)
_CAFFEMODEL = re.compile(r"\.caffemodel$", re.IGNORECASE)


class Pair(NamedTuple):
    """`path` is the file that was found beside the one that the user named."""

    path: Path
    built: NetGraph


def paired(source: Source) -> NetGraph:
    """The graph of either file, with what the other holds."""
    return _from_caffemodel(source) if looks_like_caffemodel(source.data) else _from_prototxt(source)


def _from_caffemodel(source: Source) -> NetGraph:
    file = Caffemodel(source.data)
    if found := _best_prototxt(source, file):
        source.report.note(f"the layers are those of {found.path.name}")
        return found.built
    hint = "put the model's prototxt beside it, or name both: convertor NET.prototxt OUT --weights FILE"
    try:
        built = build(file.net(), file)
        _require_match(built, "its weights do not fit its own layers")
    except ConvertorError as error:
        message = f"no prototxt beside it matches, and the layers inside it cannot be used: {error.message}"
        raise ConvertorError(message, hint) from error
    source.report.warn("no prototxt beside it matches, so the layers are those inside the file, less any loss")
    return built


def _from_prototxt(source: Source) -> NetGraph:
    net = parse_prototxt(source.data)
    path = source.weights or _best_caffemodel(source, net)
    file = _caffemodel(source, path) if path else Caffemodel(memoryview(b""))
    built = build(net, file)
    if path is None:
        require(not built.mismatches, "no caffemodel beside it has its weights", "name one with --weights FILE")
    else:
        _require_match(built, f"the weights in {path} do not fit")
        require(source.weights is None or not file.blobs or _names_match(net, file), f"{path} has none of its layers")
        if source.weights is None:
            source.report.note(f"the weights are those of {path.name}")
    return built


def _caffemodel(source: Source, path: Path) -> Caffemodel:
    data = source.map(path)
    with about(path):
        require(looks_like_caffemodel(data), "this is not a caffemodel")
        return Caffemodel(data)


def _require_match(built: NetGraph, heading: str) -> None:
    require(not built.mismatches, f"{heading}: {listing(built.mismatches, 3)}")


def _beside(path: Path, pattern: re.Pattern[str]) -> list[Path]:
    """A file that starts with "._" holds the attributes that macOS keeps of another."""
    try:
        files = sorted(each for each in path.parent.iterdir() if pattern.search(each.name) and each.is_file())
    except OSError:
        return []
    return [each for each in files if not each.name.startswith("._")]


def _stem(path: Path) -> str:
    return _CAFFEMODEL.sub("", _PROTOTXT.sub("", path.name)).casefold()


def _names_match(net: Net, file: Caffemodel) -> bool:
    return any(layer.name in file.blobs for layer in prediction_layers(net))


def _best_prototxt(source: Source, file: Caffemodel) -> Pair | None:
    matching: list[Pair] = []
    damaged: list[ConvertorError] = []
    unfit: list[str] = []
    for path in _beside(source.path, _PROTOTXT):
        is_twin, data = _stem(path) == _stem(source.path), memoryview(b"")
        try:
            data = source.map(path)
            with about(path):
                if not looks_like_prototxt(data) or not _names_match(net := parse_prototxt(data), file):
                    continue
                built = build(net, file)
        except ConvertorError as error:
            # One for training tells no more than the layers inside the caffemodel.
            first_layers = [] if "train" in _stem(path) else list(file.blobs)[:1]
            if is_twin or any(f'"{name}"' in text_of(data[: 1 << 16]) for name in first_layers):
                damaged.append(error)
            continue
        if mismatches := built.mismatches or _unreached_mismatches(built, file):
            unfit.append(f"{path.name} does not fit the weights: {mismatches[0]}")
        else:
            matching.append(Pair(path, built))
    if not matching:
        if damaged:
            raise damaged[0]
        for reason in unfit[:3]:
            source.report.warn(reason)
        return None
    for damage in damaged:
        source.report.warn(f"passed over {damage.message}")

    def rank(pair: Pair) -> tuple[object, ...]:
        path, built = pair
        stored_layers = len(file.blobs.keys() & {layer.name for layer in built.layers})
        is_deployed = is_for_deployment(built.net)
        return (is_deployed, _stem(path) == _stem(source.path), stored_layers, "deploy" in _stem(path))

    highest = max(map(rank, matching))
    best = [pair for pair in matching if rank(pair) == highest]
    if len({tuple(_description(built)) for _, built in best}) > 1:
        raise ConvertorError(
            f"several prototxt files beside it match: {listing(path.name for path, _ in best)}",
            f"choose one: convertor {best[0].path} OUT --weights {source.path}",
        )
    return best[0]


def _unreached_mismatches(built: NetGraph, file: Caffemodel) -> list[str]:
    """Behind a layer that is refused, only the names can be compared."""
    unreached = [layer for layer in built.layers if layer.type in WEIGHTED and layer.name not in built.weights.used]
    missing = [layer for layer in unreached if layer.name not in file.blobs and layer.type != "Deconvolution"]
    unshared = [layer for layer in missing if not built.weights.shared_name(layer, 0)]
    return [f"layer {layer.name!r}: the caffemodel has no weights for it" for layer in unshared]


def _description(built: NetGraph) -> list[object]:
    return [(layer.message.SerializeToString(), *layer.unknown) for layer in built.layers]


def _best_caffemodel(source: Source, net: Net) -> Path | None:
    matching = []
    paths = _beside(source.path, _CAFFEMODEL)
    twins = [path for path in paths if _stem(path) == _stem(source.path)]
    if len(twins or paths) == 1:  # If it does not fit, the user is told why.
        return (twins or paths)[0]
    for path in paths:
        try:
            file = _caffemodel(source, path)
        except ConvertorError as error:
            source.report.warn(f"passed over {error.message}")
            continue
        if _names_match(net, file) and not (
            (built := build(net, file)).mismatches or _unreached_mismatches(built, file)
        ):
            matching.append(path)
    several = f"several caffemodel files beside it match: {listing(path.name for path in matching)}"
    require(len(matching) < 2, several, "choose one with --weights FILE")
    return matching[0] if matching else None
