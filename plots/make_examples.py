"""Run each example, which prints its table of docs/examples.md and writes its figure to this directory."""

import subprocess
import sys
from pathlib import Path

OUTPUT_DIRECTORY = Path(__file__).resolve().parent

for example in sorted(OUTPUT_DIRECTORY.with_name("examples").glob("*.py")):
    subprocess.run(
        [sys.executable, example, OUTPUT_DIRECTORY / f"{example.stem.replace('_', '-')}.png"], check=True
    )
