"""Builds the ONNX graph of a network, layer by layer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

import convertor_caffe.layers  # noqa: F401  (registers the rules)
from convertor import ConvertorError, require
from convertor.ir import DType, Node, TensorType, Value
from convertor_caffe.builder import RULES, Blob, NetBuilder
from convertor_caffe.caffemodel import MOST_AXES, Caffemodel
from convertor_caffe.inputs import MOST_ELEMENTS, describe_example, dummy_data, input_blobs, inputs_of, is_source
from convertor_caffe.net import Layer, Net
from convertor_caffe.prediction import prediction_layers
from convertor_caffe.sizes import AxesFixed, InputSizes, shape_text
from convertor_caffe.weights import Mismatch, Weights

# In Caffe, the tops of these are the memory of their bottom.
_VIEWS = ("Flatten", "Reshape", "Split")


def build(net: Net, file: Caffemodel) -> NetGraph:
    layers, sizes = prediction_layers(net), InputSizes()
    while True:
        with suppress(AxesFixed), np.errstate(all="ignore"):
            return NetGraph(net, layers, Weights(file, layers), sizes)


class NetGraph:
    """A layer that cannot be converted becomes a node with the reason, as do the layers behind it, without one.

    `mismatches` has the layers whose weights do not fit, `blobs` the last content of each blob, and `origins` the
    layer and top behind each value's name.
    """

    def __init__(self, net: Net, layers: Sequence[Layer], weights: Weights, sizes: InputSizes) -> None:
        self.net, self.layers, self.weights = net, layers, weights
        self.builder = NetBuilder(weights, sizes, is_snapshot=net.is_binary)
        self.builder.layer_types.update(layer.type for layer in layers)
        self.graph = self.builder.graph
        self.inputs = inputs_of(layers)
        self.mismatches: list[str] = []
        self.blobs = input_blobs(self.inputs, layers, sizes)
        self.origins: dict[str, tuple[Layer, str]] = {}
        self._blocked: set[Value] = set()
        self._views: dict[str, set[str]] = {}
        self._overwritten: dict[str, str] = {}
        self._last_writer = {top: layer for layer in layers for top in layer.tops}
        self._readers = _reader_counts(layers)
        given, unread = dict(self.blobs), dict[str, None]()
        self.builder.earlier += given.values()
        for layer in layers:
            if not (is_source(layer) and self.inputs.keys() >= set(filter(None, layer.tops))):
                self._add(layer)
            for name in layer.bottoms:
                unread.pop(name, None)
            unread |= dict.fromkeys(layer.tops if layer.bottoms else ())
        require(unread, "none of its layers computes an output")
        self.graph.name = net.name
        self.graph.outputs = [self.blobs[name].value for name in unread]
        self.graph.inputs = [blob.value for blob in given.values() if blob.value.uses]
        self.graph.parameters = [value for value in self.graph.parameters if value.uses]
        for blob in given.values():
            describe_example(blob, sizes)

    def _add(self, layer: Layer) -> None:
        b, mark = self.builder, self.graph.mark()
        b.layer, b.scope = layer, layer.name
        if missing := [name for name in layer.bottoms if name not in self.blobs]:
            raise ConvertorError(f"layer {layer.name!r} reads the blob {missing[0]!r}, which no layer before it writes")
        bottoms = [self.blobs[name] for name in layer.bottoms]
        try:
            self._check(layer)
            is_blocked = any(blob.value in self._blocked for blob in bottoms)
            tops = self._refused(layer, bottoms, None) if is_blocked else self._converted(layer, bottoms, mark)
        except ConvertorError as error:
            if isinstance(error, Mismatch):
                self.mismatches.append(f"layer {layer.name!r}: {error.message}")
            b.graph = self.graph
            tops = self._refused(layer, bottoms, error)
        self._track_memory(layer)
        for name, blob in zip(layer.tops, tops, strict=True):
            self._name(layer, name, blob.value)
            self.blobs[name] = blob
            b.earlier.append(blob)
            if self._readers[layer, name] == 1:
                b.single_use.add(blob.value)

    def _check(self, layer: Layer) -> None:
        if layer.type == "DummyData":
            return
        require(layer.type != "Python", "it runs Python code, which convertor never does")
        require(layer.type in RULES, "this type of layer is not supported")
        own = RULES[layer.type].settings
        unknown = [path for path in layer.unknown if "." not in path or path.startswith(f"{own}.")]
        if self.net.is_binary:  # A fork may have used the number of another layer's settings.
            others = [field for field, _ in layer.message.ListFields() if field.name.endswith("_param")]
            unknown += [str(field.number) for field in others if field.name not in (own, "transform_param")]
        hint = "a caffemodel has only the numbers of fields; put its prototxt beside it" if self.net.is_binary else None
        require(not unknown, f"the unknown field {', '.join(dict.fromkeys(unknown))} may change its result", hint)
        require(len(layer.bottoms) in RULES[layer.type].bottoms, f"it cannot have {len(layer.bottoms)} bottoms")
        for name in layer.bottoms:
            changed = (
                f"its input {name!r} shares memory with a blob that {self._overwritten.get(name)!r} changes in place"
            )
            require(name not in self._overwritten, changed)

    def _converted(self, layer: Layer, bottoms: list[Blob], mark: int) -> list[Blob]:
        b = self.builder
        if layer.type == "DummyData":
            results = dummy_data(b)
        else:
            rule = RULES[layer.type]
            results = rule.build(b, getattr(layer.message, rule.settings, None), *bottoms)
        results = results if isinstance(results, list) else [results]
        require(len(results) == len(layer.tops), f"it cannot have {len(layer.tops)} tops")
        made = {value for node in self.graph.nodes_since(mark) for value in node.results}
        tops = []
        for result in results:
            value, shape = result if isinstance(result, Blob) else (result, bottoms[0].shape)
            b.input_sizes.require_positive(shape, f"its result would have the shape {shape_text(shape)}")
            count = math.prod(size for size in shape if isinstance(size, int))
            require(len(shape) <= MOST_AXES and count <= MOST_ELEMENTS, f"its result {shape_text(shape)} is too large")
            value = value if value in made else b.Identity(value)
            made.discard(value)
            value.type = TensorType(DType.FLOAT32, tuple(s if isinstance(s, int) else s.name for s in shape))
            tops.append(Blob(value, shape))
        return tops

    def _refused(self, layer: Layer, bottoms: list[Blob], error: ConvertorError | None) -> list[Blob]:
        results = [Value(type=TensorType(DType.FLOAT32, None)) for _ in layer.tops]
        node = Node(layer.type or "Layer", [blob.value for blob in bottoms], results, name=layer.name, domain="caffe")
        self.graph.add(node).metadata["convertor.refusal"] = str(error or "")
        self._blocked.update(results)
        return [Blob(value, ()) for value in results]

    def _name(self, layer: Layer, top: str, value: Value) -> None:
        """A blob's name goes to its last content, and --outputs finds the others by the name of their layer."""
        if self._last_writer[top] is layer and top not in self.inputs:
            value.name = top
        elif layer.name not in self._last_writer and len(layer.tops) == 1:
            value.name = layer.name
        self.origins[value.name] = layer, top
        if value.producer and len(layer.tops) == 1:
            value.producer.name = layer.name

    def _track_memory(self, layer: Layer) -> None:
        for top in layer.tops:
            if top not in layer.bottoms:
                self._overwritten.pop(top, None)
                self._views.pop(top, set()).discard(top)
                if layer.type in _VIEWS and layer.bottoms:
                    self._views[top] = self._views.setdefault(layer.bottoms[0], {layer.bottoms[0]})
                    self._views[top].add(top)
            elif layer.type not in ("Dropout", *_VIEWS):
                self._overwritten |= dict.fromkeys(self._views.pop(top, set()) - {top}, layer.name)


def _reader_counts(layers: Sequence[Layer]) -> Counter[tuple[Layer, str]]:
    """How often each top of each layer is read."""
    writers: dict[str, Layer] = {}
    counts = Counter[tuple[Layer, str]]()
    for layer in layers:
        counts.update((writers[name], name) for name in layer.bottoms if name in writers)
        writers |= dict.fromkeys(layer.tops, layer)
    return counts
