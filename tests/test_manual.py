"""The manual's self-contained examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import jaxdoa

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/solvers.md", "docs/architecture.md"])
def test_examples_run(page, capsys):
    known = dict(jaxdoa.METHODS)
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)), {})
    finally:
        jaxdoa.METHODS.clear()
        jaxdoa.METHODS.update(known)
    first_number = float(re.search(r"\d+\.\d*", capsys.readouterr().out)[0])
    assert min(abs(first_number - angle) for angle in (70, 100)) < 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
