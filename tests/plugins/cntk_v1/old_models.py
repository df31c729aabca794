"""Old files that mean what the graphs in fixtures/make/legacy.py compute."""

import numpy as np

from plugins.cntk_v1.spelling import CHW, HWC, File, geometry, matrix, pack, shape
from support import FIXTURES

LEGACY = FIXTURES / "legacy"


def weights_of(case):
    with np.load(LEGACY / "weights.npz") as arrays:
        return {key.split("/")[1]: arrays[key] for key in arrays if key.startswith(case + "/")}


def start(case, version):
    file = File(version)
    for name, array in weights_of(case).items():
        file.parameter(name, array)
    return file


def convolution(file, name, kernel, x, window, strides, maps, layout, pad):
    if file.version < 5:
        payload = pack("4QII?Q", *window, *strides, maps, layout, pad, 0)
    else:
        payload = geometry((*window, 1), maps, (*strides, 1), [pad], layout=layout)
        payload += pack("?", False) * (file.version >= 9) + pack("?", True)
    return file.node("Convolution", name, kernel, x, payload=payload)


def hwc_images(version):
    file = start("hwc_images", version)
    x = file.input("x", 2, 10, 7)
    unpadded = convolution(file, "unpadded", "K", x, (4, 3), (1, 2), 5, HWC, False)
    padded = convolution(file, f"padded_{'before' if version < 5 else 'from'}_5", "K", x, (4, 3), (2, 1), 5, HWC, True)
    if version >= 5:
        return file.predicts(unpadded, padded)
    hidden = file.node("RectifiedLinear", "hidden", file.node("Plus", "biased", padded, "b"))
    file.node("MaxPooling", "max", hidden, payload=pack("II3Q", 2, HWC, 3, 1, 2))
    file.node("AveragePooling", "average", hidden, payload=pack("II3Q", 3, HWC, 2, 3, 1))
    return file.predicts(unpadded, padded, "max", "average")


def old_padding(version):
    file = start("old_padding", version)
    x = file.input("x", 8, 9, 2)
    if version >= 5:
        return file.predicts(convolution(file, "even_window_from_5", "even", x, (4, 2), (2, 1), 3, CHW, True))
    return file.predicts(
        convolution(file, "even_window", "even", x, (4, 2), (2, 1), 3, CHW, True),
        convolution(file, "wide_stride", "odd", x, (5, 3), (3, 3), 3, CHW, True),
    )


def old_batch_normalization(version):
    file = start("old_batch_normalization", version)
    x = file.input("x", 3, 4, 3)
    for name, layout in (("chw", CHW), ("hwc", HWC)):
        head = pack("?dd", True, 0, 0) if version >= 6 else pack("ii??d", 0x10003, 0x10003, True, True, 1)
        payload = head + pack("iQd?", layout, 7, 0.01, True)
        file.node("BatchNormalization", name, x, "scale", "bias", "mean", "isd", payload=payload)
    return file.predicts("chw", "hwc")


def statistics(version):
    file, weights = File(version), weights_of("statistics")
    x, labels = file.input("x", 6), file.input("labels", 4)
    for op, name, source in (("Mean", "mean", x), ("InvStdDev", "inverse", x), ("Mean", "prior", labels)):
        file.node(op, name, source, payload=b"\1" + matrix(weights[name], name))
    suffix = "Node" * (version is None)
    normalized = file.node("PerDimMeanVarNormalization" + suffix, "normalized", x, "mean", "inverse")
    product = file.times("W*x", file.parameter("W", weights["W"]), normalized)
    z = file.node("Plus", "z", product, file.parameter("b", weights["b"]))
    file.node("Minus", "likelihood", z, file.node("Log", "log prior", "prior"))
    file.node("PerDimMeanVarDeNormalization" + suffix, "restored", x, "mean", "inverse")
    file.groups["FeatureNodes"], file.groups["LabelNodes"] = [x], [labels]
    file.groups["CriterionNodes"] = [file.node("CrossEntropyWithSoftmax", "ce", labels, z)]
    file.groups["EvalNodes"] = [file.node("ErrorPrediction", "errors", labels, z)]
    return file.predicts("likelihood", "restored")


def products(version):
    file = start("products", version)
    x, y = file.input("x", 6), file.input("y", 4)
    return file.predicts(
        file.node("LookupTable", "lookup", "table", x),
        file.node("RowRepeat", "repeated", y, payload=pack("Q", 3)),
        file.node("KhatriRaoProduct", "khatri_rao", x, y),
        file.node("DiagTimes", "diag_times", "d", x),
        file.times("diagonal", file.node("Diagonal", "row", "square"), x),
        file.node("Scale", "scaled", "factor", x),
        file.node("SumColumnElements", "column_sum", x),
    )


def flat_columns(version):
    file = start("flat_columns", version)
    x = file.input("x", 4, 3, 2)
    if version > 2:
        return file.predicts(file.node("LegacyReshape", "image", x, payload=pack("Q", 24) + shape(3, 2, 4)))
    return file.predicts(
        file.node("Plus", "biased", x, "b"),
        file.node("RowSlice", "rows", x, payload=pack("QQ", 2, 7)),
        file.node("RowStack", "stacked", x, "rows"),
        file.node("Reshape", "image", x, payload=pack("4Q", 24, 2, 0, 3)),
    )


def criteria(version):
    file = start("criteria", version)
    x, y = file.input("x", 5), file.input("y", 3)
    z = file.times("z", "W", x)
    return file.predicts(
        file.node("MatrixL1Reg", "l1", z),
        file.node("MatrixL2Reg", "l2", z),
        file.node("CrossEntropy", "cross_entropy", y, file.node("Softmax", "p", z)),
    )


CASES = [
    (build, version)
    for build, versions in {
        hwc_images: (1, 4, 5, 9),
        old_padding: (2, 4, 5),
        old_batch_normalization: (2, 5, 6, 12),
        statistics: (None, 2, 3, 14),
        products: (1, 3, 12),
        flat_columns: (1, 2, 3),
        criteria: (2, 8),
    }.items()
    for version in versions
]
