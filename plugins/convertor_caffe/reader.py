"""A caffemodel or a prototxt → Model."""

from __future__ import annotations

from convertor import Source, listing
from convertor.ir import Model
from convertor_caffe.images import describe_images
from convertor_caffe.pairing import paired


def read(source: Source) -> Model:
    built = paired(source)
    report, known = source.report, {layer.name for layer in built.net.layers}
    for message in built.builder.notes:
        report.note(message)
    for message in built.builder.warnings:
        report.warn(message)
    if filled := sorted(built.weights.filled):
        report.warn(f"the caffemodel lacks {listing(map(repr, filled))}; as in Caffe, their fillers give the weights")
    if unused := [repr(name) for name in built.weights.file.blobs if name not in known]:
        report.warn(f"the caffemodel also has weights for {listing(unused)}, which the prototxt lacks")
    describe_images(source, built)
    return Model(built.graph, "onnx", opsets={"": 18})
