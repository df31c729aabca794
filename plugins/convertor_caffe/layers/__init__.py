"""The rule of each type of layer. Importing a module registers its rules."""

from convertor_caffe.layers import detection, elementwise, linear, normalization, pooling, recurrent, resizing, shapes

__all__ = ["detection", "elementwise", "linear", "normalization", "pooling", "recurrent", "resizing", "shapes"]
