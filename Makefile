PYTHON ?= python3
BIN := .venv/bin
# One BLAS thread for each of the two workers.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal
export UV_COMPILE_BYTECODE := 1

.PHONY: test test-slow test-install lint docs demo bench

test: .venv/ready
	$(PYTEST) -m 'not slow and not install'

test-slow: .venv/ready
	$(PYTEST) -m slow

test-install: .venv/ready
	$(BIN)/pytest -q -m install -k '$(K)' tests/test_install.py

docs: .venv/ready
	rm -rf docs/api
	$(BIN)/sphinx-build -q -W -E -b html docs docs/_build

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/ready
	$(BIN)/python examples/eight_schools.py output
	$(BIN)/python examples/radon.py output

bench: .venv/ready
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt --group bench
	$(BIN)/python -m compileall -q pymc_ig
	$(BIN)/python benchmarks/information.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/variables.py

.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Python 3.12 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt -e '.[graph,dask,nutpie]' --group dev
	touch $@
