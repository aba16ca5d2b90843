# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
export OMP_NUM_THREADS = 1
export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test test-bounds test-install test-lowest lint hooks docs plots bench record-peers

demo: .venv/has-base
	$(BIN)/gmtrack run ensemble --out results/ensemble

test: .venv/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

# Kernels check no bounds, so the tests also run once with numba's checks on.
test-bounds: .venv/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/bounds-cache $(BIN)/pytest -q -n auto --maxprocesses 4

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

test-lowest:
	PYTHON=$(PYTHON) bash tests/lowest.sh

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: .venv/has-lint
	$(BIN)/pre-commit install

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

plots: .venv/has-test
	set -e; for script in plots/make_*.py; do $(BIN)/python $$script; done

bench: .venv/has-peers
	$(BIN)/python benchmarks/run.py

record-peers: .venv/has-peers
	$(BIN)/python -m tests.peers.record

.venv/has-peers: .venv/has-base
	@echo "Building POT, cvxopt and h5py takes about ten minutes. On Debian it needs:"
	@echo "  apt-get install g++ pkg-config libblas-dev liblapack-dev libsuitesparse-dev libhdf5-dev"
	$(BIN)/pip install -q -e ".[peers]"
	touch $@

.venv/has-base: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --only-binary :all: -e .
	touch $@

.venv/has-%: .venv/has-base
	$(BIN)/pip install -q --only-binary :all: -e ".[$*]"
	touch $@
