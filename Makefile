PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo bench

test: .venv/ready
	$(BIN)/pytest -q -n 2

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/ready
	$(BIN)/python examples/eight_schools.py output

bench: .venv/ready
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt --group bench
	$(BIN)/python benchmarks/information.py

.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Python 3.12 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt -e '.[plot,graph,dask,nutpie]' --group dev
	touch $@
