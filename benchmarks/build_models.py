"""Build the full-size models that conversion.py times, each as NAME.cntk (v2) and NAME.dnn (v1).

This runs under the Python 3.6 that has CNTK 2.7:

    python benchmarks/build_models.py DIRECTORY [NAME ...]

Weights are random. The model "wide" (2.2 GB in each format) is built only when it is named.
"""

import os
import sys

import cntk
from cntk import layers
from cntk.debugging import save_as_legacy_model

IMAGE = (3, 224, 224)


def scores(hidden, classes):
    products = layers.Dense(classes, bias=False)(hidden)
    return cntk.plus(products, cntk.parameter(classes, init=0.1), name="z")


def sigmoid_stack(inputs, widths, classes):
    hidden = layers.Sequential([layers.Dense(width, activation=cntk.sigmoid) for width in widths])
    return scores(hidden(cntk.input_variable(inputs, name="features")), classes)


def vgg16():
    steps = []
    for stage in ([64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3):
        steps += [layers.Convolution2D(3, maps, activation=cntk.relu, pad=True) for maps in stage]
        steps.append(layers.MaxPooling((2, 2), strides=(2, 2)))
    steps += [layers.Dense(4096, activation=cntk.relu) for _ in range(2)]
    return scores(layers.Sequential(steps)(cntk.input_variable(IMAGE, name="features")), 1000)


def normalized_convolution(operand, window, maps, stride=1):
    convolution = layers.Convolution2D(window, maps, init=cntk.he_normal(0.5), pad=True, strides=stride, bias=False)
    return cntk.batch_normalization(
        convolution(operand),
        scale=cntk.parameter(maps, init=1),
        bias=cntk.parameter(maps, init=0),
        running_mean=cntk.constant(0.0, shape=(maps,)),
        running_inv_std=cntk.constant(1.0, shape=(maps,)),
        spatial=True,
        running_count=cntk.constant(1),
    )


def bottleneck(operand, maps, stride):
    narrow = cntk.relu(normalized_convolution(operand, 1, maps, stride))
    narrow = cntk.relu(normalized_convolution(narrow, 3, maps))
    residual = normalized_convolution(narrow, 1, maps * 4)
    if operand.shape != residual.shape:
        operand = normalized_convolution(operand, 1, maps * 4, stride)
    return cntk.relu(cntk.plus(residual, operand))


def resnet152():
    stem = cntk.relu(normalized_convolution(cntk.input_variable(IMAGE, name="features"), 7, 64, 2))
    hidden = layers.MaxPooling((3, 3), strides=(2, 2), pad=True)(stem)
    for stage, blocks in enumerate([3, 8, 36, 3]):
        for block in range(blocks):
            hidden = bottleneck(hidden, 64 << stage, 2 if stage and not block else 1)
    return scores(layers.GlobalAveragePooling()(hidden), 1000)


def speech_dnn():
    return sigmoid_stack(429, [2048] * 7, 9304)


def bilstm():
    hidden = cntk.sequence.input_variable(80, name="features")
    for _ in range(3):
        directions = [layers.Recurrence(layers.LSTM(512), go_backwards=back) for back in (False, True)]
        hidden = cntk.splice(*[direction(hidden) for direction in directions])
    return scores(hidden, 64)


def wide():
    return sigmoid_stack(512, [11700] * 5, 100)


def main(directory, *names):
    builders = {builder.__name__: builder for builder in (vgg16, resnet152, speech_dnn, bilstm, wide)}
    os.makedirs(directory, exist_ok=True)
    for name in names or [name for name in builders if name != "wide"]:
        model = builders[name]()
        model.save(os.path.join(directory, name + ".cntk"))
        save_as_legacy_model(model, os.path.join(directory, name + ".dnn"))


if __name__ == "__main__":
    main(*sys.argv[1:])
