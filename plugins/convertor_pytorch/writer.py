"""An ONNX model → a Python module and a safetensors file."""

from __future__ import annotations

from convertor import ConvertorError, Target
from convertor.ir import DType, Model, Shape, TensorType, Value
from convertor_pytorch.classes import make_classes
from convertor_pytorch.graphs import translate_graph
from convertor_pytorch.inlining import drop_dead_code, finish
from convertor_pytorch.names import as_prose, input_path, output_name, size_name
from convertor_pytorch.preparing import opset_of, prepare
from convertor_pytorch.printing import module_text
from convertor_pytorch.program import COUNTERS, LINE_LENGTH, Statement
from convertor_pytorch.stored import Origin, conflicts
from convertor_pytorch.syntax import tuple_of
from convertor_pytorch.translator import Translator
from convertor_pytorch.values import known_dims
from convertor_pytorch.weights_file import way_back, write_weights


def write(model: Model, target: Target) -> None:
    weights_name = target.path.with_suffix(".safetensors").name
    if weights_name.casefold() == target.path.name.casefold():
        raise ConvertorError("the module and its weights would have the same name", "end the name with .py")
    declared = [(value, known_dims(value)) for value in model.graph.outputs]
    prepare(model)
    inputs = [value for value in model.graph.inputs if value.tensor is None]
    t, variables = _translated(model, inputs)
    classes = make_classes(t.program, variables, t.statements)
    named = [(each, finish(t.program, each)) for each in classes]
    state = dict(entry for name, member in classes[-1].members.values() for entry in member.state(name))
    metadata = way_back(state)
    arguments = {named[-1][1][variable]: value for variable, value in zip(variables, inputs, strict=True)}
    returned = [f"{output_name(value.name)} {_shape(value, shape)}".strip() for value, shape in declared]
    docstring = _description(target.report.source_name, arguments, returned)
    target.file.write(module_text(named, docstring, with_save=metadata is not None).encode())
    write_weights(state, metadata or {}, target.companion(weights_name), target.report)
    target.report.note(f"the weights are in {weights_name}, which must stay beside the module")
    if metadata is None:
        target.report.note(
            "some weights are not parameters of the source file, so tuned weights cannot go back into it, "
            "and the module has no save()"
        )


def _translated(model: Model, inputs: list[Value]) -> tuple[Translator, list[str]]:
    """Layers hold their own rearranged copy of a weight. Where two would hold the same one, pin it and start again."""
    origins: dict[Value, Origin | None] = {}
    pinned: set[Origin] = set()
    while True:
        t = Translator(opset_of(model), origins, pinned)
        variables = [t.program.new_variable(input_path(value.name)) for value in inputs]
        for value, variable in zip(inputs, variables, strict=True):
            t.define(value, variable)
        translate_graph(t, model.graph)
        t.statements.append(Statement((), tuple_of(map(t.tensor, model.graph.outputs)), keyword="return"))
        drop_dead_code(t.statements)
        used = {name for statement in t.statements for name in statement.members}
        tensors = (
            each for name in used for key, each in t.program.members[name].tensors.items() if key not in COUNTERS
        )
        shared = conflicts(tensors) - pinned
        if not shared:
            return t, variables
        pinned |= shared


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
    dtype = value.type.dtype if isinstance(value.type, TensorType) else None
    shapes = [map(size_name, shape) for shape in (known_dims(value), declared) if shape is not None]
    sizes = (next((name for name in names if name != "?"), "?") for names in zip(*shapes, strict=False))
    text = ", ".join(sizes) if shapes else "..."
    return f"{dtype} " * (dtype not in (DType.FLOAT32, None)) + f"[{text}]"
