PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format install

demo: install
	$(BIN)/textual-bayes demo

test: lint
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix --exit-zero --quiet .
	$(BIN)/ruff format .

install: .venv/.local

.venv/.local: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[local]'
	touch $@

.venv/.dev: .venv/.local
	$(BIN)/pip install --constraint constraints.txt --editable '.[local,dev]'
	touch $@
