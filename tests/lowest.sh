#!/usr/bin/env bash
# Install each dependency at exactly its lower bound, and run the demo and the tests of all that touches files.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$checkout"
"${PYTHON:-python3}" -m venv "$scratch/venv"
bin=$scratch/venv/bin
export NUMBA_CACHE_DIR=$scratch/kernels

"$bin/python" - > "$scratch/lowest.txt" << 'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    for requirement in tomllib.load(file)["project"]["dependencies"]:
        print(requirement.replace(">=", "=="))
END
"$bin/pip" install -q --only-binary :all: -c "$scratch/lowest.txt" -e . hypothesis pytest
"$bin/gmtrack" run ensemble --out "$scratch/demo"
# Old releases use what their own, newer dependencies have deprecated.
"$bin/pytest" -q -p no:cacheprovider -W ignore::DeprecationWarning tests/logs tests/cli tests/scenario tests/tuning
