PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-vllm lint format install

demo: install
	$(BIN)/textual-bayes demo

test: lint
	scripts/install-servers.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# make test-vllm VLLM_URL=http://127.0.0.1:8000, with VLLM_API_KEY if the server has one.
test-vllm: .venv/.dev
	$(BIN)/pytest -m vllm -s tests/surrogate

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
