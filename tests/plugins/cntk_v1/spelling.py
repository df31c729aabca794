"""Spells out v1 files byte by byte, with none of the product's code. Sizes come in the file's order, fastest first."""

import struct

import numpy as np

HWC, CHW = 0, 1
GROUPS = ("FeatureNodes", "LabelNodes", "CriterionNodes", "EvalNodes", "OutputNodes")


def pack(layout, *values):
    return struct.pack("<" + layout, *values)


def text(*strings):
    return "".join(string + "\0" for string in strings).encode("utf-16-le")


def names(strings):
    return pack("Q", len(strings)) + text(*strings)


def shape(*sizes):
    return pack(f"I{len(sizes)}I", len(sizes), *sizes)


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values)


def matrix(array, name="unnamed"):
    """`array` is indexed [column, row]."""
    elements = array.view("<i2").astype("<i4") if array.dtype == np.float16 else array
    head = pack("Q", array.itemsize) + text(name) + pack("iQQ", 0, array.shape[-1], array.size // array.shape[-1])
    return b"d" + text("BMAT") + head + elements.tobytes() + text("EMAT")


def geometry(window, maps, strides, auto_pad, kind=0, layout=CHW):
    """As versions 5 to 8 have it."""
    lists = shape(*window) + shape(maps) + shape(*strides) + flags(True) + flags(*auto_pad) + shape(0) + shape(0)
    return lists + pack("iiQ", kind, layout, 0)


class File:
    """A version of None is a file without a version section."""

    def __init__(self, version, precision="float"):
        self.stated_version, self.version, self.precision = version, version or 1, precision
        self.records = []
        self.groups = {group: [] for group in GROUPS}

    def node(self, op, name, *inputs, payload=b"", precision=None):
        tag = text(precision or self.precision) * (self.version >= 7)
        self.records.append((tag + text(op, name) + payload, name, inputs))
        return name

    def input(self, name, *sizes, axis="", op="InputValue"):
        """Up to version 2, a vector is stored as an image."""
        if self.version > 2:
            payload = pack("QQ", 0, 0) + shape(*sizes)
        elif len(sizes) == 1:
            payload = pack("5Q", sizes[0], 1, 1, sizes[0], 1)
        else:
            payload = pack("5Q", int(np.prod(sizes)), 1, sizes[1], sizes[2], sizes[0])
        payload += (pack("I", 1) + text(axis)) * (self.version >= 8) + pack("f", 0) * (self.version >= 10)
        return self.node(op, name, payload=payload)

    def parameter(self, name, array):
        sizes = array.shape[::-1]
        head = pack("f", 1) + shape(*sizes) if self.version >= 3 else pack("?QQ", True, *sizes)
        return self.node("LearnableParameter", name, payload=head + matrix(array))

    def times(self, name, left, right):
        payload = pack("Q", 1) * (self.version >= 3) + pack("i", -1) * (self.version >= 12)
        return self.node("Times", name, left, right, payload=payload)

    def predicts(self, *outputs):
        self.groups["OutputNodes"] = outputs
        return self

    def content(self):
        version = text("BVersion") + pack("Q", self.version) + text("EVersion")
        parts = [text("BCN"), version * (self.stated_version is not None), pack("Q", len(self.records))]
        parts += [text("BNodeList"), *(record for record, _, _ in self.records), text("ENodeList", "BRelation")]
        parts += [text(name) + names(inputs) for _, name, inputs in self.records]
        parts += [text("ERelation", "BRootNodes")]
        parts += [text("B" + group) + names(members) + text("E" + group) for group, members in self.groups.items()]
        return b"".join([*parts, text("ERootNodes", "ECN")])

    def save(self, folder):
        (folder / "old.dnn").write_bytes(self.content())
        return folder / "old.dnn"
