import random

import numpy as np
import pytest

from convertor.ir import (
    DType,
    Graph,
    Model,
    Node,
    Tensor,
    UniqueNames,
    Value,
    components,
    prune,
    sorted_nodes,
    upstream,
)


def chain(length):
    graph = Graph(inputs=[Value("x")])
    value = graph.inputs[0]
    for index in range(length):
        value = graph.add(Node("Tanh", [value], name=f"n{index}")).output
    graph.outputs = [value]
    return graph


def test_values_know_their_uses():
    a, b = Value("a"), Value("b")
    node = Node("Plus", [a, a])
    node.set_input(0, b)
    assert (list(a.uses), list(b.uses), node.output.producer) == ([(node, 1)], [(node, 0)], node)


def test_replace_reaches_readers_outputs_and_groups():
    graph = chain(2)
    first, second = graph.nodes
    graph.groups["criteria"] = [first.output]
    graph.replace({first.output: graph.inputs[0]})
    assert second.inputs == (graph.inputs[0],)
    assert graph.groups["criteria"] == graph.inputs


def test_depth_is_no_limit():
    graph = Model(chain(5000), "cntk").copy().graph
    assert sorted_nodes(reversed(graph.nodes)) == list(graph.nodes)


@pytest.mark.parametrize("seed", range(20))
def test_components_are_the_mutually_reachable_nodes_in_dependency_order(seed):
    rng = random.Random(seed)
    nodes = [Node("Op", name=str(index)) for index in range(12)]
    for node in nodes:
        node.inputs = [each.output for each in rng.sample(nodes, rng.randrange(3))]
    reach = {node: upstream([node.output]) for node in nodes}
    place = {node: index for index, component in enumerate(components(nodes)) for node in component}
    for a in nodes:
        for b in nodes:
            assert (place[a] == place[b]) == (a.output in reach[b] and b.output in reach[a])
            assert a.output not in reach[b] or place[a] <= place[b]


def with_subgraph():
    graph = chain(1)
    captured = graph.add_parameter("w", Tensor(np.ones(2)))
    graph.add_parameter("unused", Tensor(np.ones(2)))
    body = Graph()
    body.outputs = [body.add(Node("Add", [graph.outputs[0], captured])).output]
    graph.outputs = [graph.add(Node("If", graph.inputs, attributes={"nested": {"bodies": (body,)}})).output]
    return graph


def test_prune_keeps_what_a_subgraph_captures():
    graph = with_subgraph()
    prune(graph)
    assert [node.op for node in graph.all_nodes()] == ["Tanh", "If", "Add"]
    assert [value.name for value in graph.parameters] == ["w"]


def test_a_copy_shares_only_tensors():
    graph = with_subgraph()
    copy = Model(graph, "onnx").copy().graph
    inner = list(copy.all_nodes())[-1]
    assert set(copy.all_nodes()).isdisjoint(graph.all_nodes())
    assert inner.inputs[1] is copy.parameters[0] is not graph.parameters[0]
    assert copy.parameters[0].tensor is graph.parameters[0].tensor


def test_a_tensor_is_a_view_of_its_buffer():
    data = np.arange(6, dtype=np.float32)
    tensor = Tensor.from_buffer(DType.FLOAT32, (2, 3), data.data).reshape((3, 2))
    assert np.shares_memory(tensor.numpy(), data)
    assert tensor.numpy().tolist() == [[0, 1], [2, 3], [4, 5]]


def test_small_elements_are_packed_lowest_bits_first():
    tensor = Tensor(np.array([1, -2, 3], DType.INT4.numpy))
    assert bytes(tensor.buffer()) == b"\xe1\x03"
    assert Tensor.from_buffer(DType.INT4, (3,), b"\xe1\x03").numpy().tolist() == [1, -2, 3]


def test_unique_names_never_repeat():
    names = UniqueNames(["A_2"], fold=str.lower)
    assert [names.claim(name) for name in ("a", "A", "a")] == ["a", "A_3", "a_4"]
