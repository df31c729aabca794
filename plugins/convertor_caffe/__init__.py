"""Caffe's models: a .caffemodel with the weights, and a .prototxt with the layers."""

from collections.abc import Callable

import convertor
from convertor_caffe.sniffing import looks_like_caffemodel, looks_like_prototxt


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "caffe",
            description="Caffe model, with the prototxt beside it",
            suffixes=(".caffemodel",),
            sniff=looks_like_caffemodel,
            reader="convertor_caffe.reader:read_caffemodel",
            translated=True,
        )
    )
    register(
        convertor.Format(
            "prototxt",
            description="Caffe network, with --weights or the caffemodel beside it",
            suffixes=(".prototxt",),
            sniff=looks_like_prototxt,
            reader="convertor_caffe.reader:read_prototxt",
            translated=True,
            weights_format="caffe",
        )
    )
