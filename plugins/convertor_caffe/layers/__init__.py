"""The rule of each type of layer. Importing a module registers its rules."""

from convertor_caffe.layers import (  # noqa: F401
    cropping,
    detection,
    elementwise,
    linear,
    normalization,
    pooling,
    recurrent,
    resizing,
    shapes,
)
