PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint soak bench

demo: .venv/.product
	$(BIN)/dispatcher demo $(ARGS)

test: .venv/.test
	$(BIN)/pytest -n 3 $(ARGS)

soak: .venv/.test
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/.test
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dispatcher

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
