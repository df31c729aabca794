"""The rules of docs/architecture.md: imports point down the layers, and never form a circle."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter

import pytest

from support import ROOT

LAYERS = ["core", "ir", "dialects", "data", "running", "passes", "translate", "comparison", "conversion", "cli"]
PUBLIC_MODULES = {"__init__", "__main__", "cntk", "onnx", "testing"}
# Packages of one layer that must not know each other.
APART = [
    ("convertor.dialects.cntk", "convertor.dialects.onnx"),
    ("convertor.translate.to_cntk", "convertor.translate.to_onnx"),
]

# "package.module:name" or "convertor.package.module", as `resolve_name` and `import_module` take them.
BY_STRING = re.compile(r"([\w.]+)(:[\w.]+)?")

FILES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root, pattern in ((ROOT, "convertor/**/*.py"), (ROOT / "plugins", "**/*.py"))
    for path in root.glob(pattern)
}


@cache
def tree_of(module):
    return ast.parse(FILES[module].read_text(encoding="utf-8"))


def imports(node, by_string=True):
    """Our modules that the code imports when it runs, inside functions and by string too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name in FILES)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "write imports in full"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in FILES else node.module for name in names if node.module in FILES)
    elif by_string and isinstance(node, ast.Constant) and (named := BY_STRING.fullmatch(str(node.value))):
        yield from (name for name in (named[1], f"convertor.{named[1]}") if name in FILES and "." in node.value)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, by_string)


def edges(package):
    modules = [name for name in FILES if f"{name}.".startswith(f"{package}.")]
    assert modules
    return [(module, imported) for module in modules for imported in imports(tree_of(module))]


def test_the_top_holds_only_the_layers_and_the_public_modules():
    assert {path.stem for path in (ROOT / "convertor").glob("*.py")} == PUBLIC_MODULES
    assert {path.parent.name for path in (ROOT / "convertor").glob("*/__init__.py")} == {*LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_itself_and_those_below(layer):
    allowed = tuple(f"convertor.{each}." for each in LAYERS[: LAYERS.index(layer) + 1])
    found = [edge for edge in edges(f"convertor.{layer}") if not f"{edge[1]}.".startswith(allowed)]
    assert [edge for edge in found if (layer, edge[1]) != ("cli", "convertor")] == []


@pytest.mark.parametrize(("one", "other"), [*APART, *(pair[::-1] for pair in APART)])
def test_siblings_do_not_know_each_other(one, other):
    assert [edge for edge in edges(one) if edge[1].startswith(other)] == []


def test_no_imports_form_a_circle():
    """A plugin names its own modules by string, and those may import it."""
    TopologicalSorter({name: set(imports(tree_of(name), by_string=False)) - {name} for name in FILES}).prepare()
    assert len(FILES) > 100


def test_only_the_table_tests_the_name_of_a_dialect():
    found = [
        f"{module}:{node.lineno}"
        for module in FILES
        if module.startswith("convertor.") and not module.startswith("convertor.core.")
        for node in ast.walk(tree_of(module))
        if isinstance(node, ast.Compare) and "dialect" in ast.unparse(node)
        if any(isinstance(each, ast.Constant) and each.value in ("cntk", "onnx") for each in ast.walk(node))
    ]
    assert found == []


@pytest.mark.parametrize("code", ['load("passes.fold:Fold")', 'import_module("convertor.passes.fold")'])
def test_an_import_by_string_counts(code):
    assert list(imports(ast.parse(code))) == ["convertor.passes.fold"]
