"""Run all benchmarks, or those named: python benchmarks/run.py [NAME...]. Keep the machine idle."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

DIRECTORY = Path(__file__).parent
PACKAGES = ["gmtrack", "numba", "numpy", "filterpy", "pyest", "stonesoup", "nrl-tracker", "scikit-learn"]

if __name__ == "__main__":
    names = sys.argv[1:] or sorted({path.stem for path in DIRECTORY.glob("*.py")} - {"run", "timing"})
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES))
    failed = []
    for name in names:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, DIRECTORY / f"{name}.py"], check=False).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
