"""Caffe's models: a .caffemodel with the weights, and a .prototxt with the layers."""

from collections.abc import Callable
from dataclasses import replace

import convertor
from convertor_caffe.sniffing import looks_like_blob, looks_like_caffemodel, looks_like_prototxt


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    caffemodel = convertor.Format(
        "caffe",
        description="Caffe model, with the prototxt beside it",
        suffixes=(".caffemodel",),
        sniff=looks_like_caffemodel,
        reader="convertor_caffe.reader:read",
        translated=True,
        source_runner="convertor_caffe.opencv:load",
        source_runtime="OpenCV",
    )
    register(caffemodel)
    register(
        replace(
            caffemodel,
            name="prototxt",
            description="Caffe network, with --weights or the caffemodel beside it",
            suffixes=(".prototxt",),
            sniff=looks_like_prototxt,
            weights_format="caffe",
        )
    )
    register(
        convertor.Format(
            "binaryproto",
            description="Caffe's mean image, for --mean",
            sniff=looks_like_blob,
            reader="convertor_caffe.images:read_mean",
            weights_only=True,
        )
    )
