"""Damages ONNX exports on purpose, and counts how many of them the comparison behind --verify catches.

Usage: python benchmarks/damage.py [--each 2] [--seed 0] [--missed] 2>/dev/null

Every v2 fixture that has answers from CNTK is exported, and damaged in one place, up to `each` times in each way. Some
damage changes nothing, such as swapping Max for Min of equal values. So a copy counts as harmful only if ONNX Runtime
runs it and no longer gives CNTK's recorded answers. The comparison never sees those answers or their inputs.
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import convertor

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import assert_gives_recorded_answers, recorded_models

LOOKALIKES = [
    ("Add", "Sub"),
    ("Mul", "Div"),
    ("Sigmoid", "Tanh"),
    ("Relu", "Elu"),
    ("Max", "Min"),
    ("Less", "LessOrEqual"),
    ("Greater", "GreaterOrEqual"),
    ("Softmax", "LogSoftmax"),
    ("ReduceSum", "ReduceMean"),
    ("ReduceMax", "ReduceMin"),
    ("ArgMax", "ArgMin"),
    ("MaxPool", "AveragePool"),
    ("Sin", "Cos"),
    ("Exp", "Softplus"),
    ("Floor", "Ceil"),
    ("Neg", "Abs"),
]
OTHER_OPERATOR = {a: b for pair in LOOKALIKES for a, b in (pair, pair[::-1])}
BIAS_POSITION = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "LSTM": 3, "GRU": 3, "RNN": 3, "BatchNormalization": 2}


def graphs(graph):
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from graphs(attribute.g)


def nodes(model):
    return [node for graph in graphs(model.graph) for node in graph.node]


def constants(model):
    return {each.name: each for graph in graphs(model.graph) for each in graph.initializer}


def change_input(model, node, position, change, generator):
    """Only this node sees the changed constant, which has a new name."""
    array = numpy_helper.to_array(constants(model)[node.input[position]]).copy()
    change(array, generator)
    node.input[position] = "damaged"
    model.graph.initializer.append(numpy_helper.from_array(array, "damaged"))


def constant_inputs(model, kind):
    arrays = {name: numpy_helper.to_array(each) for name, each in constants(model).items()}
    for node in nodes(model):
        for position, name in enumerate(node.input):
            if name in arrays and arrays[name].dtype.kind == kind and arrays[name].size:
                yield node, position


def swap_operator(model):
    for node in nodes(model):
        if node.op_type in OTHER_OPERATOR:
            yield node, lambda _, node=node: setattr(node, "op_type", OTHER_OPERATOR[node.op_type])


def swap_operands(model):
    for node in nodes(model):
        if node.op_type in ("Sub", "Div", "Pow", "Less", "Greater", "Concat", "Where") and len(node.input) > 1:
            yield node, lambda _, node=node: node.input.append(node.input.pop(-2))


def shift_axis(model):
    def shift(array, generator):
        array.reshape(-1)[[generator.integers(array.size)]] += generator.choice([-1, 1])

    for node in nodes(model):
        for attribute in node.attribute:
            if attribute.name == "axis":
                yield node, lambda generator, a=attribute: setattr(a, "i", a.i + generator.choice([-1, 1]))
            elif attribute.name in ("perm", "pads") and len(attribute.ints) > 1:
                yield node, lambda _, a=attribute: a.ints.append(a.ints.pop(-2))
    for node, position in constant_inputs(model, "i"):
        if node.op_type.startswith("Reduce") or node.op_type in ("Slice", "Pad", "Gather", "CumSum"):
            yield node, partial(change_input, model, node, position, shift)


def drop_bias(model):
    for node, position in constant_inputs(model, "f"):
        if node.op_type == "Add" or BIAS_POSITION.get(node.op_type) == position:
            yield node, partial(change_input, model, node, position, lambda array, _: array.fill(0))


def change_weight(model):
    def by_one_percent(array, generator):
        array.flat[generator.integers(array.size)] *= 1.01

    for node, position in constant_inputs(model, "f"):
        yield node, partial(change_input, model, node, position, by_one_percent)


DAMAGES = {
    "swap an operator for a similar one": swap_operator,
    "swap two operands": swap_operands,
    "shift an axis, a bound or a padding": shift_axis,
    "drop a bias": drop_bias,
    "change one number by 1%": change_weight,
}


def effect(path, source):
    try:
        assert_gives_recorded_answers(path, source)
    except AssertionError:
        return "harmful"
    except Exception:  # Any check would notice a file that does not run.
        return "broken"
    return "harmless"


def damaged_copies(export, damage, generator, count):
    for place in generator.permutation(len(list(damage(onnx.load(export)))))[:count]:
        model = onnx.load(export)
        node, apply = list(damage(model))[place]
        apply(generator)
        yield node, model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--each", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--missed", action="store_true", help="list the harmful copies that were not caught")
    arguments = parser.parse_args()
    generator, counts = np.random.default_rng(arguments.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        export, damaged = Path(scratch, "export.onnx"), Path(scratch, "damaged.onnx")
        for source in (path for path in recorded_models() if path.suffix == ".model"):
            convertor.convert(source, export)
            if effect(export, source) != "harmless":
                continue
            counts["models"] += 1
            is_proved = bool(convertor.compare(source, export))
            for name, damage in DAMAGES.items():
                for node, model in damaged_copies(export, damage, generator, arguments.each):
                    onnx.save(model, damaged)
                    if (kind := effect(damaged, source)) == "broken":
                        continue
                    is_caught = True
                    with suppress(convertor.ConvertorError):
                        result = convertor.compare(source, damaged)
                        verdicts = {each.verdict for each in result.outputs}
                        is_caught = not result and (
                            is_proved or result.node is not None or "inconclusive" not in verdicts
                        )
                    counts.update([(kind, name), (kind, name, is_caught)])
                    if kind == "harmful" and not is_caught and arguments.missed:
                        print(f"missed in {source.name}: {name}, at {node.op_type} {node.output[0]!r}")
    print(f"{counts['models']} models")
    for kind in ("harmful", "harmless"):
        rows = {name: (counts[kind, name, True], counts[kind, name]) for name in DAMAGES}
        rows["all"] = tuple(map(sum, zip(*rows.values(), strict=True)))
        print("harmful" if kind == "harmful" else "no effect on the recorded answers")
        for name, (caught, total) in rows.items():
            print(f"  {name:38} {caught:4} of {total:4} caught  {caught / max(total, 1):6.1%}")


if __name__ == "__main__":
    main()
