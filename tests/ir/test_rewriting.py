"""Rules, the two ways to apply them, and patterns, on a made-up dialect of arithmetic."""

import numpy as np
import pytest

from convertor import ConvertorError
from convertor.ir import (
    Graph,
    GraphBuilder,
    Node,
    OneOf,
    Op,
    Rules,
    SubgraphError,
    Tensor,
    Translation,
    Value,
    downstream,
    match,
    refusal,
    rewrite,
    translate,
)
from convertor.ir.structure import structural_problems


class Builder(GraphBuilder):
    def __call__(self, op, *inputs, name="", **attributes):
        return self.graph.add(Node(op, inputs, attributes=attributes, name=name)).output


@pytest.fixture
def b():
    return Builder(Graph(inputs=[Value("x"), Value("y")]))


def formula(value):
    node = value.producer
    return f"{node.op}({', '.join(map(formula, node.operands))})" if node else value.name


def refuse(b, node, *inputs):
    raise ConvertorError("it is too hard", "try less")


def test_a_new_node_takes_over_the_old_value(b):
    x, y = b.graph.inputs
    difference = b("Sub", x, y, name="d")
    b.graph.outputs, b.graph.groups["criteria"] = [b("Abs", difference)], [difference]
    rules = Rules()
    rules.on("Sub")(lambda b, node, x, y: b("Add", x, b("Neg", y)))
    assert rewrite(b.graph, rules, b) == []
    assert formula(b.graph.outputs[0]) == "Abs(Add(x, Neg(y)))"
    assert (difference.name, difference.producer.op) == ("d", "Add")
    assert structural_problems(b.graph) == []


def test_an_existing_value_is_read_directly_but_a_root_keeps_a_node(b):
    x, _ = b.graph.inputs
    b.graph.outputs = [b("Abs", b("Skip", x)), b("Skip", x, name="z")]
    rules = Rules()
    rules.on("Skip")(lambda b, node, x: x)
    rewrite(b.graph, rules, b)
    assert [formula(value) for value in b.graph.outputs] == ["Abs(x)", "Identity(x)"]
    assert (x.name, b.graph.outputs[1].name) == ("x", "z")


def test_two_outputs_may_get_the_same_result(b):
    b.graph.outputs = b.graph.add(Node("Twice", b.graph.inputs[:1], [Value("p"), Value("q")])).results
    rules = Rules()
    rules.on("Twice")(lambda b, node, x: [b("Abs", x)] * 2)
    rewrite(b.graph, rules, b)
    assert [formula(value) for value in b.graph.outputs] == ["Abs(x)", "Identity(Abs(x))"]


@pytest.mark.parametrize(("again", "expected"), [(False, "B(x)"), (True, "C(x)")])
def test_rules_decline_in_turn_and_new_nodes_are_rewritten_on_request(b, again, expected):
    b.graph.outputs = [b("A", b.graph.inputs[0])]
    rules = Rules()
    rules.on("A", when=lambda node: "never" in node.attributes)(refuse)
    rules.on("A")(lambda b, node, x: None)
    rules.on("A")(lambda b, node, x: b("B", x))
    rules.on("B")(lambda b, node, x: b("C", x))
    assert rewrite(b.graph, rules, b, again=again) == []
    assert formula(b.graph.outputs[0]) == expected


def test_subgraphs_are_rewritten_and_all_refusals_are_listed(b):
    x, _ = b.graph.inputs
    body = Graph()
    with b.inside(body):
        body.outputs = [b("A", b("Hard", x, name="inner"))]
    b.graph.outputs = [b("Hard", b("Loop", body=body), name="outer")]
    rules = Rules()
    rules.on("Hard")(refuse)
    rules.on("A")(lambda b, node, x: b("B", x))
    rules.on("Loop")(lambda b, node: b("Scan", **node.attributes))
    error = refusal(rewrite(b.graph, rules, b), "cannot be rewritten")
    assert str(error) == "2 nodes cannot be rewritten:\n  Hard (nodes 'inner', 'outer'): it is too hard\nhint: try less"
    assert (formula(b.graph.outputs[0]), formula(body.outputs[0])) == ("Hard(Scan())", "B(Hard(x))")


class Text(Translation):
    def __init__(self, graph):
        self.symbols = {value: value.name for value in graph.inputs}


TEXT = Rules()
TEXT.on("Add")(lambda t, node, x, y: f"({x} + {y})")


@TEXT.on("Call")
def call(t, node):
    if problems := translate(node.attributes["body"], TEXT, t):
        raise SubgraphError(problems)
    return t.symbols[node.attributes["body"].outputs[0]]


def test_a_graph_is_translated_into_text(b):
    x, y = b.graph.inputs
    total, t = b("Add", b("Add", x, y), x), Text(b.graph)
    assert translate(b.graph, TEXT, t) == []
    assert t.symbols[total] == "((x + y) + x)"


def test_a_translation_names_each_node_without_a_rule_and_no_other(b):
    x, y = b.graph.inputs
    body = Graph()
    with b.inside(body):
        body.outputs = [b("Tan", x, name="inner")]
    b("Cos", b("Add", b("Sin", x, name="first"), y), name="last")
    b("Call", body=body)
    assert [node.name for node, _ in translate(b.graph, TEXT, Text(b.graph))] == ["first", "last", "inner"]


def test_a_pattern_captures_values_and_checks_constants_and_attributes(b):
    x, y = b.graph.inputs
    zero = b.graph.add_parameter("zero", Tensor(np.float32(0)))
    value = b("Where", b("Less", x, zero), y, x, mode="fast")
    leaky = Op("Less", "x", 0), "a", "x"
    found = match(Op("Where", *leaky, mode="fast"), value)
    assert (found["x"], found["a"], found.node("Less").inputs) == (x, y, (x, zero))
    assert match(Op("Where", *leaky, others=True), value)
    assert not match(Op("Where", *leaky), value)
    assert not match(Op("Where", Op("Less", "x", 1), "a", "x", others=True), value)
    assert not match(Op("Where", Op("Less", "x", 1e-60), "a", "x", others=True), value)
    assert not match(Op("Where", Op("Less", "x", 0), "x", "a", others=True), value)


def test_a_pattern_goes_back_on_a_choice_that_fails_later(b):
    x, y = b.graph.inputs
    value = b("Div", b("Add", x, y), y)
    assert not match(Op("Div", Op("Add", "p", "_"), "p"), value)
    assert match(Op("Div", Op(("Mul", "Add"), "p", "_", either_order=True), "p"), value)["p"] is y
    assert match(Op("Div", OneOf("p", Op("Add", "_", "p", name="sum")), "p"), value)["sum"].producer.op == "Add"


def test_the_forward_walk_follows_the_chosen_inputs(b):
    x, y = b.graph.inputs
    first = b("Sub", x, y)
    second = b("Sub", y, first)
    assert downstream([x]) == [x, first, second]
    assert downstream([x], lambda node, position: position == 0) == [x, first]
