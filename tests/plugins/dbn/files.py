"""Builds DBN files byte by byte, without the plugin."""

import struct

import numpy as np

import convertor
from support import run_onnx


def numbers(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def matrix(name, values):
    values = np.asarray(values, "<f4")
    shape = (*values.shape, 1)[:2]
    return b"BMAT" + name.encode() + b"\0" + struct.pack("<ii", *shape) + values.tobytes("F") + b"EMAT"


def layer(type, inputs, outputs, blocks=b"", trailer=b""):
    """Its weights are `numbers(inputs, outputs)`, and its bias is `numbers(outputs)`."""
    matrices = matrix("W", numbers(inputs, outputs)) + matrix("a", numbers(outputs)) + matrix("b", numbers(inputs))
    return type.encode() + b"\0" + blocks + matrices + trailer


def affine(x, outputs):
    return x @ numbers(x.shape[-1], outputs) + numbers(outputs)


def activation_block(kind):
    return b"BTYP" + struct.pack("<ii", 4, kind) + b"ETYP"


MEAN, DEVIATION, PRIORS = np.float32([1, -2]), np.float32([0.3, 7]), np.float32([0.1, 0.7, 0.2])


def dbn(*layers, start=b"DBN\n\0", mean=MEAN, deviation=DEVIATION, ivector=None, priors=PRIORS):
    parts = [start, b"BDBN", struct.pack("<ii", 0, len(layers)), matrix("gmean", mean), matrix("gstddev", deviation)]
    if ivector:
        parts += [b"BSLF", matrix("ivectorgmean", ivector[0]), matrix("ivectorgstddev", ivector[1]), b"ESLF"]
    return b"".join([*parts, b"BNET", *layers, b"ENET", b"" if priors is None else matrix("Pu", priors), b"EDBN"])


def answer(path, x, **options):
    convertor.convert(path, path.with_suffix(".onnx"), **options)
    (result,) = run_onnx(path.with_suffix(".onnx"), {"features": x.reshape(len(x), -1)}).values()
    return result
