"""Finding and reading scenario files."""

import os
import re
import tomllib
from pathlib import Path

from gmtrack._settings.errors import add_error_context
from gmtrack._utils.naming import resolve_choice
from gmtrack.scenario.document import parse_value
from gmtrack.scenario.scenario import Scenario

MAX_FILE_BYTES = 10_000_000
UNDECIDED = "undecided"
"""Starts each line of a draft on which the user has yet to answer a question."""


def bundled_scenarios() -> dict[str, Path]:
    """Return the files of the scenarios that come with gmtrack, by name."""
    package = Path(__file__).parents[1]
    root = package if (package / "scenarios").is_dir() else package.parent  # in a wheel, or in a checkout
    return {path.stem: path for path in sorted(root.glob("scenarios/*.toml"))}


def load_scenario(name_or_path: str | os.PathLike[str]) -> Scenario:
    """Read a scenario.

    Args:
        name_or_path: A TOML file, or the name of a bundled scenario.

    Returns:
        The validated scenario, of one target or many. An invalid value is a ValueError that names its key.

    Examples:
        >>> load_scenario("glint").states
        ('x', 'y', 'vx', 'vy')
    """
    path = Path(name_or_path)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise ValueError(f"there is no scenario file {path}")
        bundled = bundled_scenarios()
        path = bundled[resolve_choice("scenario", str(path), bundled)]
    with add_error_context(str(path)):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"a scenario file holds at most {MAX_FILE_BYTES:,} bytes; is this a log?")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"a scenario file must be saved as UTF-8 ({error})") from None
    return parse_scenario(text, path)


def parse_scenario(text: str, source: Path | None = None) -> Scenario:
    """Read a scenario from text.

    Args:
        text: TOML, as in a scenario file.
        source: The file that messages name, and beside which logs are looked for.

    Returns:
        The validated scenario.
    """
    with add_error_context(f"{source or 'scenario'}: not valid TOML"):
        document = tomllib.loads(text.removeprefix("\ufeff"))
    if questions := format_open_questions(text):
        raise ValueError(f"{source or 'scenario'} is still a draft. {questions}")
    return Scenario(document, source=source, text=text)


def format_open_questions(text: str) -> str:
    """Return the undecided lines in the draft `text` as a message, which is empty if there are none."""
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(rf'\s*{UNDECIDED}\.(\w+)\s*=\s*(".*")', line):
            lines.append(f"\n  line {number}, {match[1]}: {parse_value(match[2])}")
    return "Decide each of these settings, and then delete its line:" + "".join(lines) if lines else ""
