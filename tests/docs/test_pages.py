import re
import runpy

import pytest

from support import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("fixtures/**/*.md")),
]


def test_the_operator_table_matches_the_declarations():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_operators.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run docs/generate_operators.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [(path, anchor) for path, anchor in targets if not path.exists() or anchor not in anchors(path)] == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if path.suffix == ".md" else []
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}
