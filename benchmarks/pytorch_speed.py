"""Times generated PyTorch modules against the same networks written by hand, forward and backward.

Usage: python benchmarks/pytorch_speed.py

It builds a ResNet-20 and two LSTM taggers in CNTK's terms, converts them, and alternates between the two versions on
one thread. A figure is the lowest CPU time of several rounds.
"""

import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import convertor
from convertor.cntk import add_node
from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value

ROUNDS = 12
WORDS, EMBEDDED, HIDDEN, TAGS = 943, 150, 300, 129
STAGES = [(16, 1), (16, 1), (16, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]


class Builder:
    def __init__(self, shape, sequence=None):
        self.x = Value("x", TensorType(DType.FLOAT32, shape, batch=True, sequence=sequence))
        self.graph, self.random = Graph(inputs=[self.x]), np.random.default_rng(0)

    def __call__(self, op, *inputs, **attributes):
        return add_node(self.graph, op, *inputs, **attributes)

    def weight(self, *shape, low=-0.1):
        value = self.graph.add_parameter("", Tensor(self.random.uniform(low, 0.1, shape).astype("f")))
        value.metadata["cntk.learning_rate"] = "1"
        return value

    def number(self, number):
        return self.graph.add_parameter("", Tensor(np.array(number, "f")))

    def dense(self, x, inputs, outputs):
        return self("Plus", self("Times", self.weight(inputs, outputs), x), self.weight(outputs))

    def model(self, output):
        self.graph.outputs = [output]
        return Model(self.graph, "cntk")


def cntk_resnet():
    b = Builder((3, 32, 32))

    def conv_bn(x, outputs, size, stride):
        inputs = x.type.shape[0]
        maps = b(
            "Convolution",
            b.weight(outputs, inputs, size, size),
            x,
            strides=(inputs, stride, stride),
            auto_pad=(False, True, True),
        )
        statistics = [b.weight(outputs, low=0.05) for _ in range(4)]
        return b("BatchNormalization", maps, *statistics, spatial=True, epsilon=1e-5)

    x = b("RectifiedLinear", conv_bn(b.x, 16, 3, 1))
    for channels, stride in STAGES:
        y = conv_bn(b("RectifiedLinear", conv_bn(x, channels, 3, stride)), channels, 3, 1)
        x = b("RectifiedLinear", b("Plus", y, x if stride == 1 else conv_bn(x, channels, 1, stride)))
    pooled = b("Pooling", x, kind="average", window=(8, 8), strides=(1, 1), auto_pad=(False, False))
    return b.model(b.dense(b("Reshape", pooled, shape=(64,)), 64, 10))


def cntk_tagger(stabilized):
    b = Builder((WORDS,), "time")
    projected = b.dense(b("Times", b.weight(WORDS, EMBEDDED), b.x), EMBEDDED, 4 * HIDDEN)
    h, c = (b.graph.add(Node("PastValue", [projected], attributes={"shape": (HIDDEN,)})).output for _ in "hc")
    h.type = c.type = TensorType(DType.FLOAT32, (HIDDEN,), batch=True, sequence="time")
    state = h
    if stabilized:
        softplus = b("LogPlus", b("ElementTimes", b.number(4), b.weight()), b.number(0))
        state = b("ElementTimes", b("ElementTimes", b.number(0.25), softplus), h)
    gates = b("Plus", projected, b("Times", b.weight(HIDDEN, 4 * HIDDEN), state))
    i, g, f, o = (b("Slice", gates, axes=(-1,), begins=(n * HIDDEN,), ends=(n * HIDDEN + HIDDEN,)) for n in range(4))
    memory = b("Plus", b("ElementTimes", b("Sigmoid", f), c), b("ElementTimes", b("Sigmoid", i), b("Tanh", g)))
    hidden = b("ElementTimes", b("Sigmoid", o), b("Tanh", memory))
    h.producer.inputs, c.producer.inputs = [hidden], [memory]
    return b.model(b.dense(hidden, HIDDEN, TAGS))


def conv_bn(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """As in torchvision, with its in-place operations."""

    def __init__(self, channels, stride):
        super().__init__()
        self.first, self.second = conv_bn(channels // stride, channels, 3, stride), conv_bn(channels, channels, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else conv_bn(channels // stride, channels, 1, stride)

    def forward(self, x):
        y = self.second(F.relu(self.first(x), inplace=True))
        y += self.shortcut(x)
        return F.relu(y, inplace=True)


def handwritten_resnet():
    blocks = [BasicBlock(*stage) for stage in STAGES]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(conv_bn(3, 16, 3, 1), nn.ReLU(inplace=True), *blocks, *head)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.tags = nn.Linear(WORDS, EMBEDDED, bias=False), nn.Linear(HIDDEN, TAGS)
        self.lstm = nn.LSTM(EMBEDDED, HIDDEN, batch_first=True)

    def forward(self, x):
        return self.tags(self.lstm(self.embed(x))[0])


class StabilizedTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.tags = nn.Linear(WORDS, EMBEDDED, bias=False), nn.Linear(HIDDEN, TAGS)
        self.cell, self.alpha = nn.LSTMCell(EMBEDDED, HIDDEN), nn.Parameter(torch.ones(()))

    def forward(self, x):
        scale, steps = F.softplus(self.alpha, beta=4), []
        h = c = x.new_zeros(len(x), HIDDEN)
        for step in self.embed(x).unbind(1):
            h, c = self.cell(step, (scale * h, c))
            steps.append(h)
        return self.tags(torch.stack(steps, 1))


def seconds(model, x, backward):
    model.train(backward).zero_grad()
    start = time.process_time()
    with torch.set_grad_enabled(backward):
        y = model(x)
    if backward:
        y.sum().backward()
    return time.process_time() - start


def main():
    torch.set_num_threads(1)
    images, words = torch.randn(32, 3, 32, 32), F.one_hot(torch.randint(WORDS, (32, 30)), WORDS).float()
    print(f"{'network':18}{'pass':22}{'generated':>10}{'by hand':>10}{'ratio':>7}")
    for name, source, handwritten, x in [
        ("ResNet-20", cntk_resnet(), handwritten_resnet(), images),
        ("LSTM", cntk_tagger(stabilized=False), Tagger(), words),
        ("stabilized LSTM", cntk_tagger(stabilized=True), StabilizedTagger(), words),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            convertor.save(source, Path(folder, "net.py"))
            generated = runpy.run_path(str(Path(folder, "net.py")))["load"]()
        for label, backward in (("forward", False), ("forward and backward", True)):
            rounds = [[seconds(model, x, backward) for model in (generated, handwritten)] for _ in range(ROUNDS)]
            ours, theirs = np.min(rounds, axis=0)
            print(f"{name:18}{label:22}{ours * 1000:7.1f} ms{theirs * 1000:7.1f} ms{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
