"""The data fixtures, and models that hand their input back, so that a test sees what a reader gave."""

import numpy as np

import convertor
from support import FIXTURES, Net

DATA = FIXTURES / "data"
TAGGER, TEST = DATA / "tagger.model", DATA / "test.ctf"
with np.load(DATA / "answers.npz") as stored:
    ANSWERS = dict(stored)
READERS = FIXTURES / "readers"
with np.load(READERS / "answers.npz") as stored:
    READER_ANSWERS = dict(stored)


def echo(*shape, name="x", dtype="float32"):
    """Each step is a sample of its own."""
    net = Net()
    return net.model(net.add("Pass", net.input(name, *shape, dtype=dtype, sequence="time"), name="y"))


def running_sum(size):
    """Adds each step to the one before it, so that the result shows where sequences begin."""
    net = Net()
    x = net.input("x", size, sequence="time")
    return net.model(net.add("Plus", x, net.add("PastValue", x, initial_value=0.0), name="y"))


def written(folder, content, name="data"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def outputs(model, data, **options):
    return convertor.run(model, data, keep_outputs=True, **options).outputs
