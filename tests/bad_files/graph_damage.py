"""Ways to damage a model that has been read, as a file or an edited drawing could have it."""

import dataclasses
import math

import numpy as np

from bad_files.byte_damage import INTEGERS
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.operator import BUILT_IN
from convertor.ir import DType, Tensor, TensorType, prune
from convertor.translate.to_cntk import translated_operators

_INTEGERS = [number for number in INTEGERS if number < 2**63]
_REALS = (0.0, -1.0, 0.5, 1e-45, 1e9, 3e38, -3e38, 1e300, math.inf, -math.inf, math.nan)
_DTYPES = [DType(name) for name in ("float16", "float64", "bfloat16", "int8", "int64", "uint64", "bool", "complex64")]


def extreme(old, rng):
    """Another value of the same kind."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(_REALS)
    if isinstance(old, int) or old is None:
        return rng.choice(_INTEGERS)
    if isinstance(old, tuple):
        at = rng.randrange(len(old) or 1)
        item = extreme(old[at] if old else 1, rng)
        one = (*old[:at], item, *old[at + 1 :])
        return rng.choice([one, one, one, (item,) * len(old), (), old[1:], (*old, item), old[:1] * 70, old[::-1]])
    return rng.choice(["", "?"]) if isinstance(old, str) else old


def attribute(model, rng):
    """Those that are left at their defaults count too."""
    places = []
    for node in model.graph.all_nodes():
        declaration = declaration_of(node) if model.dialect == "cntk" else None
        fields = dataclasses.fields(declaration) if dataclasses.is_dataclass(declaration) else ()
        defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
        places += [(node, name, old) for name, old in (defaults | node.attributes).items()]
    if places:
        node, name, old = rng.choice(places)
        node.attributes[name] = extreme(old, rng)
        _end_at(model, [node], rng)


def rewire(model, rng):
    for node in _some(list(model.graph.nodes), rng):
        inputs, other = list(node.inputs), rng.choice(model.graph.values())
        at = rng.randrange(len(inputs) or 1)
        inputs[at : at + 1] = rng.choice([[other]] * 5 + [[], [*inputs[at : at + 1], other]])
        node.inputs = inputs
        _end_at(model, [node], rng)


def operator(model, rng):
    for node in _some(list(model.graph.nodes), rng):
        node.op = rng.choice(sorted(BUILT_IN if model.dialect == "cntk" else translated_operators()))
        node.attributes = {}
        _end_at(model, [node], rng)


def input_type(model, rng):
    for value in _some([each for each in model.graph.inputs if isinstance(each.type, TensorType)], rng):
        shape = value.type.shape or ()
        changes = [{"shape": tuple(abs(n) % 2**63 if isinstance(n, int) else n for n in _resized(shape, rng))}] * 6
        changes += [{"shape": (1,) * rng.choice([1, 29, 70]) + shape}, {"shape": (*shape[:-1], "free")}]
        changes += [{"dtype": rng.choice(_DTYPES)}, {"shape": None}]
        if model.dialect == "cntk":
            changes += [{"batch": False, "sequence": None}, {"batch": True, "sequence": "other"}, {"sparse": True}]
        value.type = dataclasses.replace(value.type, **rng.choice(changes))
        _end_at(model, list(model.graph.nodes), rng)


def constant(model, rng):
    """In ONNX, shapes, pads and counts are constants too."""
    values = [each for each in model.graph.parameters if isinstance(each.tensor, Tensor) and each.tensor.size]
    values = [each for each in values if each.tensor.dtype.numpy.kind in "fi"]
    for value in _some(values + [each for each in values if each.tensor.dtype is DType.INT64] * 3, rng):
        old = value.tensor.numpy()
        new = old.copy()
        with np.errstate(all="ignore"):
            new.flat[rng.randrange(old.size)] = np.array(extreme(old.flat[0].item(), rng)).astype(old.dtype)
            others = [old.T, old.ravel(), old.ravel()[:0], old.ravel()[:1].reshape(()), old[None, None]]
            others.append(old.astype(rng.choice(_DTYPES).numpy))
        value.tensor = Tensor(rng.choice([new] * 6 + others))
        value.type = value.tensor.type
        _end_at(model, [use.node for use in value.uses], rng)


def _end_at(model, nodes, rng):
    """Mostly cut off what follows, or the first node whose shapes no longer fit would shield the writers."""
    graph = model.graph
    for node in _some([each for each in nodes if each in graph.nodes and each.results], rng):
        if rng.random() < 0.8:
            graph.outputs, graph.groups = [node.output], {}
            prune(graph)
            for value in (value for each in graph.nodes for value in each.results):
                value.type = None


def _resized(shape, rng):
    return extreme(tuple(size if isinstance(size, int) else 1 for size in shape), rng)


def _some(items, rng):
    return rng.sample(items, min(1, len(items)))


DAMAGES = (attribute, attribute, attribute, rewire, operator, input_type, input_type, constant, constant)
