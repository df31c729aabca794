import re

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from plugins.dot.drawings import Drawing, W, X, graphviz, layer, needs_dot
from support import Net

pytestmark = needs_dot

Y = np.tanh(X @ W - 0.25)


@pytest.fixture
def drawing(tmp_path):
    return Drawing(layer(), tmp_path)


@pytest.fixture
def exported(tmp_path):
    """The same layer in the onnx dialect."""
    convertor.save(layer(), tmp_path / "direct.onnx")
    return Drawing(convertor.load(tmp_path / "direct.onnx"), tmp_path)


def edges_first(text):
    edges = re.findall(r"  n\d -> .*\n", text)
    return re.sub(r"  n\d -> .*\n", "", text).replace("digraph model {", "digraph model {" + "".join(edges[::-1]))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "/* mine */\n# 1\n" + text.replace("];\n", "]  // checked\n"),
        lambda text: graphviz(text, "-Tcanon").replace("\n", "\r\n"),
        lambda text: graphviz(text, "-Tdot"),
        lambda text: graphviz(text, "-Txdot"),
        lambda text: text.replace("\n", "\r"),
        edges_first,
    ],
)
def test_saving_in_another_way_changes_nothing(drawing, resave):
    drawing.text = resave(drawing.text)
    assert not drawing.assert_computes(y=Y).warnings


def test_change_an_operator(drawing):
    assert not drawing.replace('op="Tanh"', "op=Exp").assert_computes(y=np.exp(X @ W - 0.25)).warnings


def test_rename(drawing):
    assert not drawing.replace('name="y"', 'name="C:\\data"').assert_computes(**{"C:\\data": Y}).warnings


def test_swap_inputs(drawing):
    drawing.delete("n. -> n5").add("n4 -> n5 [input=1]; n3 -> n5 [input=0]").assert_computes(y=-Y)


def test_delete_a_node(drawing):
    drawing.delete("n5|n. -> n5|n5 -> n6").add("n4 -> n6").assert_computes(y=np.tanh(X @ W))


def test_add_nodes_that_change_the_shape(drawing):
    drawing.delete("n5 -> n6").add("""two [kind=parameter, type="float32[1, 1]", value=2]
        scaled [op=ElementTimes]; n5 -> scaled [input=0]; two -> scaled; scaled -> n6""")
    drawing.assert_computes(y=np.tanh((X @ W - 0.25)[:, None] * 2))


def test_an_edited_value_prevails_over_the_weights(drawing):
    drawing.replace('value="[0.25]"', "value=2").assert_computes(y=np.tanh(X @ W - 2))


def test_an_onnx_output_follows_a_changed_shape(exported):
    exported.replace('op="Tanh"', 'op="Flatten", attributes="axis=0"')
    report = exported.assert_computes(y=(X @ W - 0.25).reshape(1, 4))
    assert not report.warnings
    assert report.outputs[0].shape[0] == 1


def test_an_onnx_output_follows_a_changed_element_type(exported):
    exported.replace('op="Tanh"', 'op="Cast", attributes="to=9"').assert_computes(y=np.ones((2, 2), bool))


def test_namesakes_keep_their_weights_when_one_is_deleted(tmp_path):
    net = Net()
    first = net.add("Plus", net.input("x", 3), net.parameter("b", [1, 2, 3]))
    drawing = Drawing(net.model(net.add("Plus", first, net.parameter("b", [4, 5, 6]), name="y")), tmp_path)
    drawing.delete("n2|n4|n. -> n4|n4 -> n5").add("n1 -> n5").assert_computes(y=X + np.float32([4, 5, 6]))


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("<b>Minus</b>", "<b>Plus</b>", "n5: only its label was changed"),
        ('op="Minus"', 'op="Minus", alpha=2', "n5: 'alpha' has no effect"),
        ('op="Minus"', 'op="Minus", Op=Plus', "did you mean 'op'"),
        ('name="y", type="float32[2]"', 'name="y", type="float32[9]"', "n6: its type follows from its inputs"),
        ("  n5 -> n6", "more [op=Exp]; n5 -> more; n5 -> n6", "more: no output depends on it"),
        ("n5 -> n6 [", "n5 -> n6 [dir=back, ", "only turns the arrow"),
        ('dialect="cntk"', "dialect=cntk; output=n5", "did you mean 'outputs'"),
        ('dialect="cntk"', "dialect=cntk; group_labels=n9", "group_labels lists n9"),
    ],
)
def test_an_edit_without_effect_is_pointed_out(drawing, old, new, warning):
    (found,) = drawing.replace(old, new).assert_computes(y=Y).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("convertor_format=1", "", "holds no model"),
        ("convertor_format=1;", "// convertor_format=1", "holds no model"),
        ("convertor_format=1", "convertor_format=2", "newer than"),
        ("digraph", "strict digraph", "plain `digraph`"),
        ("n5 -> n6", "n5 -> -> n6", "syntax error in line"),
        ("digraph model {", "digraph other {a} digraph model {", "exactly one graph"),
        ("-> n5 [input=", "-> n5 [weight=", "does not say which input of n5"),
        ("n3 -> n5 [input=1", "n3 -> n5 [input=0", "two edges have input=0"),
        ("n3 -> n5 [input=1", "n3 -> n5 [input=2", "no edge has input=1"),
        ("n3 -> n5 [input=1", "n3 -> n5 [input=-1", "whole number"),
        ("n5 -> n6 [", "n5 -> n6 [result=1, ", "n5 has no result 1"),
        ("n5 -> n6", "n5:1 -> n6", "port is only for drawing"),
        ("n5 -> n6", "n50 -> n6", "n50: it has no op"),
        ("n5 -> n6", "n5 -> n2", "no edge can lead to it"),
        ('outputs="n6"', 'outputs="y"', "outputs lists y"),
        ('op="Tanh"', 'op="Tanhh"', "unknown operator"),
        ('op="Tanh"', 'op=Tanh, attributes="a=b"', "needs single quotes"),
        ('op="Tanh"', 'op=Tanh, attributes="a=(1"', "cannot be read"),
        ('op="Tanh"', 'op=Tanh, attributes="a=print(1)"', "may only hold"),
        ('op="Tanh"', 'op=Tanh, attributes="a=1, a=2"', "given once"),
        ('op="Tanh"', "op=Tanh, results=999999", "describes fewer"),
        ("float32[3, 2]", "float[3, 2]", "cannot be read"),
        ("float32[3, 2]", "float32[2, 3]", "do not fit"),
        ('value="[0.25]"', 'value="[1, 2]"', "must list the 1 elements"),
        ('name="shift"', 'name="W"', "two parameters take the weights called 'W'"),
    ],
)
def test_a_bad_edit_is_refused(drawing, old, new, message):
    with pytest.raises(ConvertorError, match=message):
        drawing.replace(old, new).convert()
    assert not drawing.onnx.exists()


def test_utf_16_is_named(drawing):
    drawing.path.write_text(drawing.text, "utf-16")
    with pytest.raises(ConvertorError, match="not UTF-8"):
        convertor.load(drawing.path)


def test_graphviz_opens_no_image(drawing, tmp_path):
    convertor.save(layer(), tmp_path / "image.png")
    drawing.add(f'n5 [label=<<table><tr><td><img src="{(tmp_path / "image.png").as_posix()}"/></td></tr></table>>]')
    graphviz(drawing.text, "-Tcanon")
    with pytest.raises(ConvertorError, match="file loading is disabled"):
        drawing.load()
