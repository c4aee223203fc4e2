PYTHON ?= python3
BIN := .venv/bin
export DO_NOT_TRACK := 1

.PHONY: demo test test-dbt-1.12 lint bench docs clean

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

# dbt 1.12 asks for a parser whose build downloads a binary. It runs without it, and only uv can leave it out.
.venv-dbt-1.12/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-dbt-1.12
	echo 'dbt-core-experimental-parser; sys_platform == "never"' > .venv-dbt-1.12/overrides.txt
	grep -v '^dbt-' constraints.txt > .venv-dbt-1.12/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-dbt-1.12 --override .venv-dbt-1.12/overrides.txt \
		--constraint .venv-dbt-1.12/constraints.txt --editable '.[dev]' 'dbt-core>=1.12,<1.13'
	touch $@

demo: .venv/.installed
	mkdir -p build
	$(BIN)/dbt-dex demo "$$(mktemp -d build/demo-XXXX)"
	@echo "Here, dbt-dex is on your PATH after: . $(CURDIR)/$(BIN)/activate"

test: .venv/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --quiet

test-dbt-1.12: .venv-dbt-1.12/.installed
	.venv-dbt-1.12/bin/pytest --numprocesses auto --maxprocesses 4 --quiet

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/.installed
	$(BIN)/python tests/test_docs.py

clean:
	rm -rf .venv .venv-* build
