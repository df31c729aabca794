"""Times the conversion of a Caffe VGG-16 with random weights against the floor, as conversion.py does for CNTK.

Usage: python benchmarks/conversion_caffe.py [RUNS]
"""

import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

from conversion import CONVERTOR, FLOOR, in_turns, peak, process, ratio, row, seconds


def write_vgg16(path):
    import numpy as np

    from convertor.protobuf import header

    def field(number, *parts):
        return b"".join([header(number, sum(map(len, parts))), *parts])

    lines, random = ['input: "blob0" input_dim: [1, 3, 224, 224]'], np.random.default_rng(0)

    def add(kind, settings="", sizes=()):
        bottom, top = f"blob{len(lines) - 1}", f"blob{len(lines)}"
        lines.append(f'layer {{ name: "{top}" type: "{kind}" bottom: "{bottom}" top: "{top}" {settings} }}')
        blobs = [field(7, field(5, random.random(size, np.float32).tobytes())) for size in sizes]
        file.write(field(100, field(1, top.encode()), *blobs))

    with path.open("wb") as file:
        width = 3
        for stage in ([64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3):
            for maps in stage:
                settings = f"convolution_param {{ num_output: {maps} kernel_size: 3 pad: 1 }}"
                add("Convolution", settings, [maps * width * 9, maps])
                add("ReLU")
                width = maps
            add("Pooling", "pooling_param { kernel_size: 2 stride: 2 }")
        for inputs, units in ((512 * 49, 4096), (4096, 4096), (4096, 1000)):
            add("InnerProduct", f"inner_product_param {{ num_output: {units} }}", [inputs * units, units])
            add("ReLU" if units > 1000 else "Softmax")
    path.with_suffix(".prototxt").write_text("\n".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source, run = Path(folder, "vgg16.caffemodel"), partial(process, target=Path(folder, "out.onnx"))
        # In a process of its own, since a child's peak memory starts at that of its parent.
        (builder := multiprocessing.Process(target=write_vgg16, args=[source])).start()
        builder.join()
        jobs = {"floor": partial(run, [sys.executable, "-c", FLOOR], source), "ours": partial(run, CONVERTOR, source)}
        floor, ours = in_turns(jobs, int(sys.argv[1]) if sys.argv[1:] else 7).values()
        row("file", "floor", "convertor", "convertor ÷ floor", "peak")
        size = f"{source.stat().st_size / 1e6:.0f} MB"
        row(size, f"{seconds(floor):.2f} s", f"{seconds(ours):.2f} s", ratio(ours, floor), peak(ours))
