"""An ONNX model → a Python module and a safetensors file."""

from __future__ import annotations

from collections.abc import Mapping

from convertor import ConvertorError, Target
from convertor.ir import (
    DType,
    Graph,
    Model,
    Shape,
    SubgraphError,
    Tensor,
    Value,
    pieces_metadata,
    refusal,
    write_safetensors,
)
from convertor.onnx import Facts, normalize
from convertor_pytorch import rules  # noqa: F401 - Fills the table.
from convertor_pytorch.classes import make_classes
from convertor_pytorch.lines import drop_dead_code, finish
from convertor_pytorch.names import as_prose, input_path, joined, output_name, port_word, size_name, value_path
from convertor_pytorch.program import COUNTERS, LINE_LENGTH, Statement
from convertor_pytorch.source import module_text
from convertor_pytorch.stored import Initializer, Stored, conflicts
from convertor_pytorch.syntax import tuple_of
from convertor_pytorch.translator import RULES, Translator


def write(model: Model, target: Target) -> None:
    write_module(model, target)


def write_module(model: Model, target: Target) -> dict[str, Stored]:
    """Returns the entries of the module's state dict."""
    weights_name = target.path.with_suffix(".safetensors").name
    if weights_name.casefold() == target.path.name.casefold():
        raise ConvertorError("the module and its weights would have the same name", "end the name with .py")
    declared = [value.shape for value in model.graph.outputs]
    t, variables = _translated(normalize(model, target.report, RULES))
    classes = make_classes(t.program, variables, t.statements)
    named = [(each, finish(t.program, each)) for each in classes]
    state = dict(entry for name, member in classes[-1].members.values() for entry in member.state(name))
    metadata = _way_back(state)
    arguments = {named[-1][1][variable]: value for variable, value in zip(variables, model.graph.inputs, strict=True)}
    outputs = zip(model.graph.outputs, declared, strict=True)
    returned = [
        f"{output_name(value.name) or port_word(model.graph, value)} {_shape(value, shape)}".strip()
        for value, shape in outputs
    ]
    docstring = _description(target.report.source_name, arguments, returned)
    multipliers = {key: each.multiplier for key, each in state.items() if each.multiplier != 1}
    target.file.write(module_text(named, docstring, multipliers, with_save=metadata is not None).encode())
    tensors = {key: Tensor.lazy(each.dtype, each.shape, each.array) for key, each in state.items()}
    write_safetensors(target.companion(weights_name), tensors, {"format": "pt", **(metadata or {})}, target.report)
    target.report.note(f"the weights are in {weights_name}, which must stay beside the module")
    if multipliers:
        target.report.note(
            "some weights were trained at a multiple of the learning rate; "
            "give your optimizer the module's parameter_groups(model, lr)"
        )
    if metadata is None:
        target.report.note(
            "some weights are not parameters of the source file, so tuned weights cannot go back into it, "
            "and the module has no save()"
        )
    return state


def _way_back(state: Mapping[str, Stored]) -> dict[str, str] | None:
    """The metadata with which --weights puts tuned weights back; None if some have no place in the source file."""
    if any(origin.trained and not origin.key for tensor in state.values() for origin in tensor.origins):
        return None
    pieces = {key: [piece for origin, piece in tensor.pieces if origin.key] for key, tensor in state.items()}
    constants = {key: state[key].array() for key in state if not pieces[key] and key.split(".")[-1] not in COUNTERS}
    return pieces_metadata(pieces, constants)


def _translated(facts: Facts) -> tuple[Translator, list[str]]:
    """Layers hold their own rearranged copy of a weight. Where two would hold the same one, pin it and start again."""
    origins: dict[Value, Initializer] = {}
    pinned: set[Initializer] = set()
    graph = facts.model.graph
    while True:
        t = Translator(facts, origins, pinned)
        variables = [t.program.new_variable(input_path(each.name), port_word(graph, each)) for each in graph.inputs]
        for value, variable in zip(graph.inputs, variables, strict=True):
            t.bind(value, variable)
        try:
            t.add_graph(graph)
        except SubgraphError as error:
            hint = "--outputs converts the nodes that come earlier"
            raise refusal(error.problems, "cannot be converted to PyTorch", hint) from None
        results = [t.tensor(value) for value in graph.outputs]
        _name_results(t, graph, results)
        t.statements.append(Statement((), tuple_of(results), keyword="return"))
        drop_dead_code(t.statements)
        used = {name for statement in t.statements for name in statement.members}
        tensors = (
            each for name in used for key, each in t.program.members[name].tensors.items() if key not in COUNTERS
        )
        shared = conflicts(tensors) - pinned
        if not shared:
            return t, variables
        pinned |= shared


def _name_results(t: Translator, graph: Graph, results: list[str]) -> None:
    """In `return x, y, z` nobody could tell which is the loss."""
    for value, name in zip(graph.outputs, results, strict=True) if len(results) > 1 else ():
        word = joined(value_path(value.name), "output") or port_word(graph, value) or "output"
        variable = t.program.variables.get(name)
        if variable and not variable.is_result and t.values.get(name) not in graph.inputs:
            variable.role, variable.is_result = word, True


def _description(source: str, inputs: dict[str, Value], returned: list[str]) -> list[str]:
    given = [f"{name} {_shape(value)}" for name, value in inputs.items()]
    origin = f"From {as_prose(source)}" if source else "Written by convertor"
    line = f"{origin}: {', '.join(given)} -> {', '.join(returned)}."
    if len(line) <= LINE_LENGTH - 14:
        return [line]
    if len(given) + len(returned) <= 2:
        return [f"{origin}.", "", f"{', '.join(given)} -> {', '.join(returned)}"]
    return [f"{origin}.", "", *given, *(f"-> {each}" for each in returned)]


def _shape(value: Value, declared: Shape | None = None) -> str:
    """The sizes that the file declares only fill the gaps, since an exporter may have recorded those of its example."""
    dtype = value.dtype
    shapes = [map(size_name, shape) for shape in (value.shape, declared) if shape is not None]
    sizes = (next((name for name in names if name != "?"), "?") for names in zip(*shapes, strict=False))
    text = ", ".join(sizes) if shapes else "..."
    return f"{dtype} " * (dtype not in (DType.FLOAT32, None)) + f"[{text}]"
