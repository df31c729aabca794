"""Caffe networks for tests: those that Caffe recorded, and files written here."""

from typing import NamedTuple

import numpy as np

from convertor_caffe.schema import message_class
from support import FIXTURES

CAFFE = FIXTURES / "caffe"


class Recorded(NamedTuple):
    prototxt: bytes
    caffemodel: bytes
    inputs: dict
    outputs: dict

    def write(self, folder):
        (folder / "net.prototxt").write_bytes(self.prototxt)
        (folder / "net.caffemodel").write_bytes(self.caffemodel)
        return folder / "net.caffemodel"


def recorded_nets(path):
    parts = {}
    with np.load(path) as file:
        for key, array in file.items():
            name, kind, *blob = key.split("/")
            net = parts.setdefault(name, {"in": {}, "out": {}})
            net[kind] = net[kind] | {blob[0]: array} if blob else array.tobytes()
    return {name: Recorded(net["prototxt"], net["caffemodel"], net["in"], net["out"]) for name, net in parts.items()}


def layer(kind, bottoms, tops, settings="", name=None):
    blobs = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def inputs(**shapes):
    return "".join(f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n' for name, shape in shapes.items())


def caffemodel(**weights):
    """A file with these arrays for each layer, and nothing else."""
    net = message_class("Net")()
    for name, arrays in (weights or {"none": []}).items():
        stored = net.layer.add(name=name.encode())
        for array in arrays:
            stored.blobs.add(data=np.ravel(array).tolist()).shape.dim.extend(np.shape(array))
    return net.SerializeToString()


def write(folder, text, **weights):
    """Returns the path of the prototxt."""
    return Recorded(text.encode(), caffemodel(**weights), {}, {}).write(folder).with_suffix(".prototxt")


DETECTOR = (
    inputs(x=(1, 4, 4, 6))
    + layer("ShuffleChannel", "x", "s", "shuffle_channel_param { group: 2 }")
    + layer("Pooling", "s", "p mask", "pooling_param { kernel_size: 2 stride: 2 }")
    + layer("Upsample", "p mask", "u", "upsample_param { scale: 2 }")
    + layer("Interp", "u", "i", "interp_param { height: 2 width: 3 pad_beg: 0 }")
    + layer("Upsample", "i", "f", "upsample_param { scale: 1 }")
    + layer("Permute", "f", "t", "permute_param { order: [0, 2, 3, 1] }")
    + layer("PriorBox", "f x", "b", "prior_box_param { min_size: 2 clip: true variance: 0.1 step: 2 offset: 0.5 }")
    + layer(
        "DetectionOutput",
        "t t b",
        "y",
        "detection_output_param { num_classes: 4 background_label_id: 0 code_type: 2 keep_top_k: 5 "
        "confidence_threshold: 0.1 nms_param { nms_threshold: 0.4 top_k: 4 } }",
    )
)
