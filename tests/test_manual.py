"""The manual's links lead somewhere, and its reference is up to date."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_holds_the_docstrings_as_they_are():
    builder = runpy.run_path(str(ROOT / "docs/build_api.py"))
    is_fresh = builder["PAGE"].read_text(encoding="utf-8") == builder["build"]()
    assert is_fresh, "docs/api.md is stale. Rebuild it with `python docs/build_api.py`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
