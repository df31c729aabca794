"""Records Caffe's answers for seeded random networks. Run it in Python 3.6 with Caffe 1.0; then run caffe_judge.py.

Usage: python benchmarks/differential/caffe_nets.py FILE.npz [COUNT [FIRST_SEED]] 2>/dev/null
"""

import random
import sys
from pathlib import Path

import caffe  # noqa: F401  (once, before the forks)
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent.parent / "fixtures" / "make"))
from caffe_recorder import inputs, layer, record


def window(rng, kernel_name, padded=True):
    kernels, strides = [rng.randint(1, 4) for _ in "hw"], [rng.choice([1, 1, 2, 2, 3]) for _ in "hw"]
    pads = [rng.choice([0, rng.randrange(kernel)]) * padded for kernel in kernels]
    if rng.random() < 0.6:
        return f"{kernel_name}: {kernels[0]} stride: {strides[0]} pad: {pads[0]}"
    rows = zip(("kernel", "stride", "pad"), (kernels, strides, pads))
    return " ".join(f"{name}_h: {sizes[0]} {name}_w: {sizes[1]}" for name, sizes in rows)


def flag(rng):
    return rng.choice(["true", "false"])


def same_shape(rng):
    """A type and settings of a layer that may work in place."""
    return rng.choice(
        [
            ("ReLU", f"relu_param {{ negative_slope: {rng.choice([0, 0.2])} }}"),
            ("PReLU", f"prelu_param {{ channel_shared: {flag(rng)} }}"),
            ("BatchNorm", f"batch_norm_param {{ eps: {rng.choice([1e-5, 0.1])} }}"),
            ("Scale", f"scale_param {{ bias_term: {flag(rng)} }}"),
            ("Bias", f"bias_param {{ axis: {rng.choice([1, 1, -1])} num_axes: {rng.choice([0, 1, -1])} }}"),
            *((kind, "") for kind in ("Sigmoid", "TanH", "ELU", "Dropout")),
        ]
    )


def other(rng):
    dilation, method = rng.choice([1, 1, 2]), rng.choice(["MAX", "AVE"])
    filters = f"num_output: {rng.choice([2, 4, 6])} group: {rng.choice([1, 2])} bias_term: {flag(rng)}"
    convolution = f"convolution_param {{ {filters} {window(rng, 'kernel_size')} dilation: {dilation} }}"
    region = rng.choice(["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
    return rng.choice(
        [("Convolution", convolution)] * 4
        + [("Pooling", f"pooling_param {{ pool: {method} {window(rng, 'kernel_size')} }}")] * 5
        + [
            ("Deconvolution", convolution),
            ("LRN", f"lrn_param {{ local_size: {rng.choice([3, 5])} k: {rng.choice([1, 2])} norm_region: {region} }}"),
            ("MVN", f"mvn_param {{ across_channels: {flag(rng)} normalize_variance: {flag(rng)} eps: 0.1 }}"),
            ("Softmax", f"softmax_param {{ axis: {rng.randint(1, 3)} }}"),
            ("Power", f"power_param {{ power: {rng.choice([1, 2])} scale: 0.5 shift: 0.3 }}"),
            ("Tile", f"tile_param {{ axis: {rng.randint(1, 3)} tiles: 2 }}"),
            ("Reshape", f"reshape_param {{ shape {{ dim: {rng.choice([[0, 2, -1, 0], [0, 0, 1, -1]])} }} }}"),
            (rng.choice(["AbsVal", "BNLL"]), ""),
        ]
    )


def ending(rng):
    axis = rng.randint(1, 3)
    return rng.choice(
        [
            ("InnerProduct", f"inner_product_param {{ num_output: 3 axis: {axis} transpose: {flag(rng)} }}"),
            ("Flatten", f"flatten_param {{ axis: {axis - 1} end_axis: {rng.randint(axis, 3)} }}"),
            ("Pooling", f"pooling_param {{ pool: {rng.choice(['MAX', 'AVE'])} global_pooling: true }}"),
            ("Reduction", f"reduction_param {{ operation: {rng.randint(1, 4)} axis: {axis} }}"),
            ("SPP", f"spp_param {{ pyramid_height: 2 pool: {rng.randint(0, 1)} }}"),
            *[("ReLU", "")] * 4,
        ]
    )


def network(seed):
    rng = random.Random(seed)
    text, x = inputs(x=(rng.randint(1, 2), 4, rng.randint(9, 20), rng.randint(9, 20))), "x"
    for number in range(rng.randint(2, 6)):
        y, chance = f"n{number}", rng.random()
        kind, settings = same_shape(rng) if chance < 0.5 else other(rng)
        if chance < 0.3 and x != "x":
            text += layer(kind, x, x, settings, name=y)
            continue
        text += layer(kind, x, y, settings)
        if chance < 0.5:
            joins = [
                ("Concat", f"concat_param {{ axis: {rng.randint(1, 3)} }}"),
                ("Eltwise", "eltwise_param { coeff: [2, -1] }"),
            ]
            kind, settings = rng.choice([*joins, ("Eltwise", f"eltwise_param {{ operation: {rng.randint(0, 2)} }}")])
            text, y = text + layer(kind, f"{x} {y}", y + "j", settings), y + "j"
        elif kind == "Convolution" and "pad: 0" in settings and chance > 0.7:
            text, y = text + layer("Crop", f"{x} {y}", y + "c"), y + "c"
        x = y
    kind, settings = ending(rng)
    return text + layer(kind, x, "y", settings)


if __name__ == "__main__":
    count, first = (int(each) for each in (sys.argv[2:] + ["400", "0"][len(sys.argv) - 2 :]))
    arrays = {}
    for seed in range(first, first + count):
        for name, growth in ((str(seed), None), (f"{seed}+", (1, 0, 1, 2))):
            arrays.update(
                {f"{name}/{key}": array for key, array in (record(str(seed), network(seed), growth) or {}).items()}
            )
    np.savez(sys.argv[1], **arrays)
