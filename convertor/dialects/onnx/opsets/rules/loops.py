"""If and Scan. Scan came with opset 8, and got its present form in opset 9."""

from __future__ import annotations

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import count_to, loop_body, own_copy
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.dialects.onnx.scan import Scan
from convertor.ir import DType, Graph, Node, TensorType, Value


def scan_of(node: Node) -> Scan:
    """The node's parts, with every axis counted from the front."""
    scan = Scan.of(node)
    axes = [each.axis for each in scan.inputs] + [each.axis for each in scan.outputs]
    require(min(axes) >= 0, "the rank of a scanned value is unknown")
    return scan


@down(11, "If")
def branches_of_one_shape(b: Editor, node: Node) -> Result:
    """PyTorch writes `squeeze` as an If whose branches differ in rank, and whose condition a fixed size decides."""
    branches: list[Graph] = [node.attributes["else_branch"], node.attributes["then_branch"]]
    if (condition := b.facts.constant(node.operands[0])) is not None:
        dropped, taken = branches if condition else branches[::-1]
        for each in list(dropped.nodes):
            dropped.remove(each)
        for each in taken.nodes:
            b.graph.add(each)
        b.graph.parameters += taken.parameters
        return taken.outputs
    for pair in zip(*(branch.outputs for branch in branches), strict=True):
        shapes = [shape for value in pair if (shape := value.shape) is not None]
        is_alike = len(set(map(len, shapes))) < 2 and all(
            len({size for size in sizes if isinstance(size, int)}) < 2 for sizes in zip(*shapes, strict=True)
        )
        require(is_alike, "its branches differ in shape")
    return None


@down(11, "Scan")
def scan_axes_from_front(b: Editor, node: Node) -> Result:
    scan = scan_of(node)
    for name, parts in (("scan_input_axes", scan.inputs), ("scan_output_axes", scan.outputs)):
        if name in node.attributes:
            node.attributes[name] = tuple(each.axis for each in parts)
    return None


@down(9, "Scan")
def scan_as_loop(b: Editor, node: Node) -> Result:
    scan = scan_of(node)
    body, count = scan.body, len(scan.states)
    length = b.size(scan.inputs[0].whole, scan.inputs[0].axis)
    last = b.Sub(length, 1)
    # An early Loop must carry a value.
    states, starts = (body.inputs[:count], node.operands[:count]) if count else ([Value("idle", length.type)], [length])
    head = loop_body(body.name, states)
    step = head.inputs[0]
    for each in head.nodes:
        body.add(each)
    with b.inside(body):
        indices = (step, b.Sub(last, step))
        slices = [b.take(x, indices[backward], axis) for x, _, axis, backward in scan.inputs]
    body.replace(dict(zip(body.inputs[count:], slices, strict=True)))
    idle = [] if count else [own_copy(body, states[0])]
    body.inputs, body.outputs = head.inputs, [*head.outputs, *idle, *body.outputs]
    b.roots.update(body.outputs)
    dtypes = [b.dtype(value) for value in body.outputs[1:]]
    outputs = b.native("Loop", length, b.constant(True, DType.BOOL), *starts, outputs=dtypes, body=body)[len(idle) :]
    for position, (_, result, axis, backward) in enumerate(scan.outputs, count):
        stacked, sample = outputs[position], result.shape
        stacked.type = TensorType(b.dtype(result), None if sample is None else (None, *sample))
        if backward:  # ONNX Runtime would turn a Gather of a falling Range into a wrong Slice.
            stacked = b.take(stacked, b.Sub(last, count_to(b, length)))
        if axis:
            stacked = b.transpose(stacked, [*range(1, axis + 1), 0, *range(axis + 1, b.rank(stacked))])
        outputs[position] = stacked
    return outputs


@up(9, "Scan")
def scan_each_sample(b: Editor, node: Node) -> Result:
    """The first Scan had a batch axis on everything, so an outer Scan steps through that."""
    require(node.inputs[0] is None, "it has sequence lengths")
    samples = [Value(f"{x.name}/sample", TensorType(b.dtype(x), b.shape(x)[1:])) for x in node.operands]
    outer, settings = Graph(name=f"{b.scope}/sample", inputs=samples), dict(node.attributes)
    dtypes = [b.dtype(value) for value in settings["body"].outputs]
    with b.inside(outer):
        directions = settings.pop("directions", None)
        outer.outputs = b.native("Scan", *samples, outputs=dtypes, scan_input_directions=directions, **settings)
    for inner, value in zip(outer.outputs, node.results, strict=True):
        inner.type = TensorType(b.dtype(value), b.shape(value)[1:])
    return b.native("Scan", *node.operands, outputs=dtypes, body=outer, num_scan_inputs=len(samples))
