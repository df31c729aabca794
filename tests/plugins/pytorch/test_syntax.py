"""Patterns and changes on the trees of Python expressions."""

import pytest

from convertor_pytorch.syntax import Formula, captures, fits, parse, placeholders, printed, rewritten, substituted


@pytest.mark.parametrize(
    ("text", "pattern", "found"),
    [
        ("m1(v2)", "M(V)", ["m1", "v2"]),
        ("m1(v2 + 1)", "M(V)", []),
        ("m1(v2 + 1)", "M(X)", ["m1", ""]),
        ("v1.chunk(4, dim=2)", "V.chunk(...)", ["v1"]),
        ("v1.chunk(4, dim=2)", "V.chunk(X, dim=1)", []),
        ("v1.new_zeros(2)", "V.new_ANY(...)", ["v1"]),
        ("v1.flip(True)", "V.flip(1)", []),
        ("max(v1)", "M(V)", []),
        ("m3 * v1", "P * P", ["m3", "v1"]),
    ],
)
def test_a_pattern_captures_placeholders(text, pattern, found):
    assert captures(parse(text), pattern) == found
    assert fits(parse(text), pattern) == bool(found)


def test_placeholders_come_in_reading_order():
    assert placeholders(parse('m1(v2[v3:], key=v4).v5 + f("v6", v7)')) == ["m1", "v2", "v3", "v4", "v7"]


def test_a_change_keeps_the_meaning_and_the_original():
    tree = parse("v1 * v2.flip(1).flip(1)")
    result = rewritten(substituted(tree, "v1", parse("v3 - 1")), "X.flip(1).flip(1)", "X")
    assert (printed(result), printed(tree)) == ("(v3 - 1) * v2", "v1 * v2.flip(1).flip(1)")


def test_a_formula_computes_what_numbers_would():
    def formula(n, maximum):
        return maximum(7 - (n - 1) % 3, 0) // 2 * (1 / (n + 2))

    assert eval(str(formula(Formula("2 + 3"), Formula.maximum))) == formula(5, max)
