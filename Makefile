PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal --quiet
export DO_NOT_TRACK := 1

.PHONY: demo test test-stress test-dbt-1.12 test-dbt-1.13 test-dbt-2 test-offline-package test-offline-wrapper test-engines test-lane-1 test-lane-2 lint bench docs clean

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

# From 1.12, dbt asks for a parser whose build downloads a binary. It runs without it, and only uv can leave it out.
# uv takes a preview only while the series has no final release.
.venv-dbt-1.%/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	echo 'dbt-core-experimental-parser; sys_platform == "never"' > $(@D)/overrides.txt
	grep -v '^dbt-' constraints.txt > $(@D)/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --override $(@D)/overrides.txt \
		--constraint $(@D)/constraints.txt --editable '.[dev]' 'dbt-core==1.$*.*'
	touch $@

# The final releases of dbt 2 download their binary as they install, and this preview carries its own. It has no drivers.
.venv-dbt-2/.installed: .venv/.installed
	@command -v micromamba >/dev/null || { echo "DuckDB's driver comes from conda-forge: install micromamba first."; exit 1; }
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-dbt-2
	$(BIN)/uv pip install --quiet --python .venv-dbt-2 --no-deps dbt==2.0.0rc196 adbc-driver-postgresql==1.9.0
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-dbt-2/duckdb --channel conda-forge libduckdb=1.5.1
	touch $@

ADAPTERS := dbt-bigquery==1.12.5 dbt-clickhouse==1.10.3 dbt-databricks==1.12.7 dbt-redshift==1.11.2 dbt-snowflake==1.12.4 dbt-trino==1.11.0
LOCAL_ENGINES := chdb pyspark==4.3.0 zetasql==0.1.5

.venv-engines/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-engines
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-engines --editable '.[demo,dev]' $(ADAPTERS) $(LOCAL_ENGINES)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-fakesnow
	$(BIN)/uv pip install --quiet --python .venv-fakesnow 'fakesnow[server]==0.12.1' snowflake-connector-python==4.8.1
	touch $@

.venv-trino/bin/trino-server:
	@command -v micromamba >/dev/null || { echo "Trino comes from conda-forge: install micromamba first."; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-trino --channel conda-forge trino-server

demo: .venv/.installed
	mkdir -p build
	$(BIN)/dbt-dex demo "$$(mktemp -d build/demo-XXXX)"
	@echo "Here, dbt-dex is on your PATH after: . $(CURDIR)/$(BIN)/activate"

# The tests start hundreds of processes, and where Python may not write bytecode each would compile our source.
test: .venv/.installed
	$(BIN)/python -m compileall -q dbt_dex plugins
	$(BIN)/pytest $(IN_PARALLEL) -m 'not stress'

test-stress: .venv/.installed
	$(BIN)/python -m compileall -q dbt_dex plugins
	$(BIN)/pytest $(IN_PARALLEL) -m stress

test-dbt-1.12: .venv-dbt-1.12/.installed
	.venv-dbt-1.12/bin/pytest $(IN_PARALLEL)

# Only what touches dbt's internals, to keep CI short.
test-dbt-1.13: .venv-dbt-1.13/.installed
	.venv-dbt-1.13/bin/pytest $(IN_PARALLEL) -m 'not stress' \
		tests/engine tests/runs/test_wrapper.py tests/guard/test_guard.py tests/guard/test_production_tests.py \
		tests/worker/test_worker.py

# With loopback as its only network, dbt 2 can download nothing.
test-dbt-2: .venv-dbt-2/.installed
	DBT_DEX_DBT_2=.venv-dbt-2 unshare --net $$(test "$$(id -u)" = 0 || echo --map-current-user --keep-caps) \
		sh -c 'ip link set lo up && $(MAKE) --keep-going test-offline-package test-offline-wrapper'

test-offline-package:
	$(BIN)/pytest $(IN_PARALLEL) -k dbt2 tests/dbt2 tests/package/test_package.py tests/warehouses/test_conformance.py

test-offline-wrapper:
	$(BIN)/pytest $(IN_PARALLEL) --on-dbt-2 -m 'not stress' tests/guard tests/engine/test_budget.py tests/runs

# Two lanes of about the same length.
test-engines: .venv-engines/.installed .venv-trino/bin/trino-server
	@command -v java >/dev/null || { echo "Spark needs Java 17 or later: install it first."; exit 1; }
	$(MAKE) --jobs 2 --keep-going --output-sync=recurse test-lane-1 test-lane-2

test-lane-1:
	$(MAKE) --jobs 1 --keep-going $(addprefix test-engine-,databricks trino clickhouse)

test-lane-2:
	$(MAKE) --jobs 1 --keep-going $(addprefix test-engine-,bigquery redshift snowflake)
	.venv-engines/bin/pytest --quiet tests/warehouses/test_drivers.py tests/engine/test_dbt_internals.py

test-engine-%: .venv-engines/.installed
	DBT_DEX_ENGINES=$* .venv-engines/bin/pytest --quiet -k $* tests/warehouses --ignore tests/warehouses/test_drivers.py

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/.installed
	$(BIN)/python -m tests.docs.test_docs

clean:
	rm -rf .venv .venv-* build
