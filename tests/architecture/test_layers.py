"""The rules of docs/architecture.md: imports point down the layers, and never form a circle."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from typing import NamedTuple

import pytest

from support import ROOT

LAYERS = ["core", "ir", "dialects", "data", "running", "passes", "translate", "comparison", "conversion", "cli"]
PUBLIC_MODULES = {"__init__", "__main__", "cntk", "onnx", "protobuf", "testing"}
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


class Uses(NamedTuple):
    """What a module's code does when it runs, inside functions too."""

    imports: set
    imports_by_string: set
    dialect_tests: list


def uses_in(code):
    uses, pending = Uses(set(), set(), []), [ast.parse(code)]
    while pending:
        match node := pending.pop():
            case ast.Name() | ast.If(test=ast.Name("TYPE_CHECKING")):
                continue
            case ast.Constant(value):
                if isinstance(value, str) and "." in value and (named := BY_STRING.fullmatch(value)):
                    uses.imports_by_string.update({named[1], f"convertor.{named[1]}"} & FILES.keys())
                continue
            case ast.Import(aliases):
                uses.imports.update(alias.name for alias in aliases if alias.name in FILES)
            case ast.ImportFrom(module, aliases, level):
                assert not level, "write imports in full"
                names = (f"{module}.{alias.name}" for alias in aliases)
                uses.imports.update(name if name in FILES else module for name in names if module in FILES)
            case ast.Compare() if names_a_dialect(node) and "dialect" in ast.unparse(node):
                uses.dialect_tests.append(node.lineno)
        pending += ast.iter_child_nodes(node)
    return uses


def names_a_dialect(node):
    return any(isinstance(each, ast.Constant) and each.value in ("cntk", "onnx") for each in ast.walk(node))


@cache  # Not the syntax trees, which would slow down every later garbage collection.
def uses_of(module):
    return uses_in(FILES[module].read_text(encoding="utf-8"))


def edges(package):
    modules = [name for name in FILES if f"{name}.".startswith(f"{package}.")]
    assert modules
    return [(name, other) for name in modules for other in uses_of(name).imports | uses_of(name).imports_by_string]


def test_the_top_holds_only_the_layers_and_the_public_modules():
    assert {path.stem for path in (ROOT / "convertor").glob("*.py")} == PUBLIC_MODULES
    assert {path.parent.name for path in (ROOT / "convertor").glob("*/__init__.py")} == {*LAYERS, "compat"}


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
    TopologicalSorter({name: uses_of(name).imports - {name} for name in FILES}).prepare()
    assert len(FILES) > 100


def test_only_the_table_tests_the_name_of_a_dialect():
    found = [
        f"{module}:{line}"
        for module in FILES
        if module.startswith("convertor.") and not module.startswith("convertor.core.")
        for line in uses_of(module).dialect_tests
    ]
    assert found == []


@pytest.mark.parametrize("code", ['load("passes.fold:Fold")', 'import_module("convertor.passes.fold")'])
def test_an_import_by_string_counts(code):
    assert uses_in(code).imports_by_string == {"convertor.passes.fold"}


def test_imports_and_tests_of_a_dialect_are_found_inside_functions():
    code = "def f(model):\n    from convertor.passes import fold\n    return model.dialect in ('onnx',)"
    assert uses_in(code) == ({"convertor.passes.fold"}, set(), [3])
