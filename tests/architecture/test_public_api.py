"""The public names are a promise, and our own formats need no others."""

import ast
from importlib import import_module

import pytest

from support import ROOT

RELEASED = {
    "convertor": """Accuracy AccuracyComparison Comparison ConvertorError DataFormat DataSource Format
        NotAModelError OutputComparison Pass Port Prediction Report RunResult Samples Source Target __version__
        compare convert evaluate hookimpl load run save upgrade validate""",
    "convertor.cntk": """USER_DOMAIN Builder Lowering Operand Operator add_node decompose exported_shape infer_types
        learning_rate operator_of training_setting Term traits_of""",
    "convertor.ir": """DEFAULT_SEQUENCE_AXIS GROUPS Alias Array AttributeRef DType Dim Function Graph MapType Model Node
        OpaqueType OptionalType SequenceType Shape SparseTensor Tensor TensorType Type UniqueNames Value components
        Piece named_parameters pieces_metadata prune sorted_nodes upstream""",
    "convertor.onnx": "from_message infer_types inline_functions to_message",
    "convertor.protobuf": "",
    "convertor.testing": "check_round_trip check_truncations sample_model",
}
PUBLIC = {name: import_module(name).__all__ for name in RELEASED}
PACKAGES = sorted([*ROOT.glob("plugins/convertor_*"), *ROOT.glob("examples/*/convertor_*")])


def names_used(source):
    """The dotted names that the code imports, or reaches through a module that it imports."""
    nodes, modules = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
            modules |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and (module := modules.get(ast.unparse(node.value))) in PUBLIC:
            yield f"{module}.{node.attr}"


def trespasses(source, package):
    allowed = {*PUBLIC, *(f"{module}.{name}" for module, names in PUBLIC.items() for name in names)}
    ours = (name for name in names_used(source) if name.startswith("convertor"))
    return [name for name in ours if name not in allowed and not f"{name}.".startswith(f"{package}.")]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_released_names_are_still_public(name):
    module = import_module(name)
    assert set(module.__all__) >= set(RELEASED[name].split())
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_a_format_uses_only_public_names_and_no_other_format(package):
    found = {path: trespasses(path.read_text(encoding="utf-8"), package.name) for path in package.rglob("*.py")}
    assert found
    assert {path: names for path, names in found.items() if names} == {}


def test_the_replacement_for_cntks_api_uses_only_public_names():
    paths = list(ROOT.glob("convertor/compat/**/*.py"))
    found = {path: trespasses(path.read_text(encoding="utf-8"), "convertor.compat") for path in paths}
    assert found
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from convertor.core.errors import about",
        "from convertor import registry",
        "import convertor.ir.walk",
        "import convertor as c\nc.pipeline.prepare",
        "from convertor import ir\nir.walk",
        "def read():\n    from convertor_dbn.reader import read",
    ],
)
def test_a_private_name_is_noticed(source):
    assert trespasses(source, "convertor_dot")
