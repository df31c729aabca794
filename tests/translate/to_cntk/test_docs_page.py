import re

from convertor.translate.to_cntk import translated_operators
from support import ROOT


def test_the_page_lists_the_onnx_operators_that_translate_with_their_limits():
    page = (ROOT / "docs" / "onnx-to-cntk.md").read_text(encoding="utf-8")
    _, _, plain, table = page.split("## Operators")[1].split("\n\n")[:4]
    listed = dict.fromkeys(re.findall(r"`(\w+)`", plain), "")
    for operators, limits in re.findall(r"^\| (`.*?`) \| (.*) \|$", table, re.MULTILINE):
        listed |= dict.fromkeys(re.findall(r"`(\w+)`", operators), limits)
    assert listed == translated_operators()
