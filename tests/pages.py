"""Running the blocks of a manual's page, as a reader would.

A page states the output of a `print` in a comment that ends its line: `print(1 + 1)  # prints 2`. The two
must be equal but for the amount of white space. A `print` takes no other comment, so nothing goes unchecked.
"""

import ast
import io
import os
import re
import shlex
import subprocess
import sys
import tokenize
import tomllib
import types
from collections import defaultdict
from pathlib import Path

import pytest

from gmtrack.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
NEEDS_DATA = {"uwb", "uwb-anchors", "labyrinth", "lidar-radar", "plaza", "plaza-lost"}
PRINTS = "# prints "


class PrintChecker:
    """What a page says that it prints, and what it does print, by the line of the page."""

    def __init__(self, name):
        self._name = name
        self._expected = {}
        self._printed = defaultdict(str)

    def read_comments(self, source):
        """Note what the comments of a block state."""
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "print":
                if comments.get(node.end_lineno, "").startswith(PRINTS):
                    self._expected[node.lineno] = comments.pop(node.end_lineno).removeprefix(PRINTS)
                for line in range(node.lineno, node.end_lineno + 1):
                    assert line not in comments, (
                        f"{self._name}:{line}: a print's only comment is '{PRINTS}...'"
                    )
        for line, comment in comments.items():
            assert not comment.startswith(PRINTS), f"{self._name}:{line}: no print ends on this line"

    def print(self, *values, **options):
        """Stands in for the page's `print`."""
        text = io.StringIO()
        print(*values, **options | {"file": text})
        self._printed[sys._getframe(1).f_lineno] += text.getvalue()

    def assert_outputs_match(self):
        """Compare the two."""
        mismatches = [
            f"{self._name}:{line}: states {expected!r}, but prints {self._printed[line]!r}"
            for line, expected in self._expected.items()
            if expected.split() != self._printed[line].split()
        ]
        assert not mismatches, "\n".join(mismatches)


def run_command(line):
    words = shlex.split(line.removeprefix("$ "), comments=True)
    if words[:1] == ["python"]:
        run_options = ["--runs", "1"] if "--runs" in words else []
        subprocess.run([sys.executable, ROOT / words[1], *words[2:], *run_options], check=True)
    if words[:1] != ["gmtrack"] or (NEEDS_DATA & set(words) and not os.environ.get("GMTRACK_DATA")):
        return
    if line.startswith("$") and words[1] == "compare":
        words += ["--runs", "2", "--set", "simulation.steps=4"]  # the page's own sizes take minutes
        words += ["--format", "none"]  # and the report's figures take seconds
    with pytest.raises(SystemExit) as exit_info:
        main(words[1:])
    assert not exit_info.value.code, line


def run_page(page, directory, monkeypatch, checked=False):
    """Run the blocks in order, in `directory`, and return their count. `checked` compares their output."""
    monkeypatch.chdir(directory)
    script = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)
    outputs = PrintChecker(page.name)
    script.print = outputs.print
    content = page.read_text("utf-8")
    blocks = list(BLOCK.finditer(content))
    for block in blocks:
        language, title, text = block.groups()
        assert language in {"python", "sh", "console", "toml", "json", "text"}
        source = "\n" * content.count("\n", 0, block.start(3)) + text  # so that its lines are the page's
        if checked and language == "python":
            outputs.read_comments(source)
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(source, page.name, "exec"), vars(script))
        elif language in {"sh", "console"}:
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line)
        elif language == "toml":
            # A block may list alternatives for one key.
            tomllib.loads(re.sub(r"(?m)^noise =", "[[example]]\nnoise =", text))
    outputs.assert_outputs_match()
    return len(blocks)
