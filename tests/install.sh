#!/usr/bin/env bash
# Install without extras, from a wheel and then from a git URL, and run the main job outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv

run_main_job() {
    NUMBA_CACHE_DIR=$scratch/kernels venv/bin/gmtrack run ensemble --out "$1" > "$1.log" 2>&1 || { cat "$1.log"; exit 1; }
    for file in estimates.csv summary.json track.png errors.png components.png weights.png; do
        test -s "$1/$file" || { echo "$1/$file is missing"; exit 1; }
    done
}

venv/bin/pip wheel -q --no-deps "$checkout"
venv/bin/pip install -q --only-binary :all: --no-compile ./gmtrack-*.whl
run_main_job first
grep -q compiling first.log || { echo "the first run did not announce its compilation"; exit 1; }
run_main_job second
if grep compiling second.log; then exit 1; fi

venv/bin/pip install -q --force-reinstall --no-deps "git+file://$checkout"
run_main_job from-git
cmp first/estimates.csv from-git/estimates.csv
if [ -n "${GMTRACK_DATA:-}" ]; then
    NUMBA_CACHE_DIR=$scratch/kernels venv/bin/gmtrack run uwb --out uwb --format none > uwb.log 2>&1 || { cat uwb.log; exit 1; }
    test -s uwb/nlos_a1/estimates.csv
fi
echo "gmtrack installs and runs from a wheel and from a git URL"
