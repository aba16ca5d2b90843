"""Whole commands, with a cold kernel cache and with a warm one."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import format_duration, print_header, print_row

PROGRAM = Path(sys.executable).with_name("gmtrack")
COMMANDS = [
    ("", "--help"),
    (", first", "run ensemble"),
    (", second", "run ensemble"),
    (", first", "compare glint"),
    (", second", "compare glint"),
    ("", "compare glint --costly none --workers 1"),
]

if __name__ == "__main__":
    print_header("command", "time", "compiled", "imports numba", "imports matplotlib")
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory, "PYTHONPROFILEIMPORTTIME": "1"}
        for label, command in COMMANDS:
            shutil.rmtree(Path(directory, "results"), ignore_errors=True)  # or a study would resume
            start_time = time.perf_counter()
            process = subprocess.run(
                [PROGRAM, *command.split()],
                cwd=directory,
                env=environment,
                capture_output=True,
                text=True,
                check=True,
            )
            flags = [
                "yes" if word in process.stderr else "no"
                for word in ("compiling kernels", " numba", " matplotlib")
            ]
            print_row(
                f"`gmtrack {command}`{label}", format_duration(time.perf_counter() - start_time), *flags
            )
