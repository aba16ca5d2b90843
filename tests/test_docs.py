"""Every example in the README, the manual and the docstrings runs, and prints what it says."""

import doctest
import importlib
import re

import pytest

from tests.pages import BLOCK, ROOT, run_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("gmtrack/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page_runs_with_expected_output(page, tmp_path, monkeypatch):
    assert run_page(page, tmp_path, monkeypatch, checked=True) > 0


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples_pass(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(module), verbose=False)
    assert results.attempted > 0
    assert results.failed == 0


def check_block(text, directory, monkeypatch):
    page = directory / "page.md"
    page.write_text(f"A page.\n\n```python\n{text}\n```\n", "utf-8")
    run_page(page, directory, monkeypatch, checked=True)


@pytest.mark.parametrize(
    "text",
    [
        "print(1 + 1, 'a  b')  # prints 2 a b",
        "print(\n    1 + 1,\n)  # prints 2",
        "for n in range(2):\n    print(n)  # prints 0 1",
        "x = 1  # any remark\nprint('# no comment')",
    ],
)
def test_correct_output_comment_passes(text, tmp_path, monkeypatch):
    check_block(text, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(25)  # prints 2", "page.md:4: states '2', but prints '25"),
        ("if False:\n    print(2)  # prints 2", "but prints ''"),
        ("print(2)  # about 2", "only comment"),
        ("print(  # about 2\n    2\n)", "only comment"),
        ("print(2)\n# prints 3", "no print ends on this line"),
    ],
)
def test_wrong_or_unchecked_output_comment_fails(text, message, tmp_path, monkeypatch):
    with pytest.raises(AssertionError, match=message):
        check_block(text, tmp_path, monkeypatch)


def test_referenced_figures_equal_the_figure_files():
    referenced = {
        name for page in PAGES for name in re.findall(r"\(plots/([\w.-]+)\)", page.read_text("utf-8"))
    }
    assert referenced == {path.name for path in (ROOT / "plots").iterdir() if path.suffix in {".png", ".gif"}}
