PYTHON ?= python3
TASKS ?= ../shared/landscapes/tasks.json
TRACES ?= ../shared/traces
# Tests mostly wait for their servers, so two cores carry more workers than two.
WORKERS ?= 4
TIMING_WORKERS ?= 3
BIN := .venv/bin
PYTEST_PARALLEL := $(BIN)/pytest --dist worksteal --numprocesses
# Without bytecode, as where PYTHONDONTWRITEBYTECODE is set, every run would compile Airflow anew.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
# Likewise, each worker of pytest would rewrite the assertions of every test.
unexport PYTHONDONTWRITEBYTECODE
COG = PYTHONPATH=.:tasks $(BIN)/cog -P -n utf-8 -p 'from doc_tools.tables import *' --verbosity 1 $$(find docs -name '*.md')

.PHONY: install quickstart test test-slow test-services test-install test-deployment test-images test-managed test-vllm lint format docs docs-tables benchmarks benchmark-load-generator benchmark-traces benchmark-search benchmark-whole-run benchmark-scale benchmark-engines-page up mlflow schema constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else "Python 3.11 to 3.14 is needed. Name one, as in: make PYTHON=python3.12")'
	@echo "Installing enginesweep into .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet --disable-pip-version-check uv
	@$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q tasks
	@touch $@

# A dependency group of pyproject.toml.
.venv/.group-%: .venv/.installed
	@$(INSTALL) --group $*
	@touch $@

# Every extra of pyproject.toml.
.venv/.extras: .venv/.installed
	@$(INSTALL) --editable '.[server,celery,sagemaker,kubernetes,parquet]'
	@touch $@

quickstart: install
	@$(BIN)/enginesweep run quickstart

test: .venv/.group-test .venv/.extras
	$(PYTEST_PARALLEL) $(WORKERS) -m "not slow and not services and not timing and not vllm"
	$(PYTEST_PARALLEL) $(TIMING_WORKERS) -m timing

test-slow: .venv/.group-test .venv/.extras
	$(PYTEST_PARALLEL) 2 -m slow $(patsubst %,--ignore tests/e2e/test_%.py,installed deployment images managed_airflow)

# Its tests install Kubernetes, Gitea and Prometheus from conda-forge on first use.
test-services: .venv/.group-test .venv/.extras
	$(PYTEST_PARALLEL) 2 -m services

test-install: .venv/.group-test .venv/.extras
	$(BIN)/pytest tests/e2e/test_installed.py

test-deployment: .venv/.group-test .venv/.extras
	$(BIN)/pytest tests/e2e/test_deployment.py

# It skips, saying why, unless it is root's and finds buildah and debootstrap.
test-images: .venv/.group-test .venv/.extras
	$(BIN)/pytest tests/e2e/test_images.py

test-managed: .venv/.group-test .venv/.extras
	$(BIN)/pytest tests/e2e/test_managed_airflow.py

# It uses the vLLM whose folder ENGINESWEEP_VLLM names, and skips without one.
test-vllm: .venv/.group-test .venv/.extras
	$(BIN)/pytest -m vllm

lint: .venv/.group-lint .venv/.group-test .venv/.group-docs .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.group-lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# The site in site/. It fails on a stale table, a broken link, or a page that mkdocs.yml lacks.
docs: .venv/.group-docs
	$(COG) --check --diff --check-fail-msg 'Run: make docs-tables'
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

docs-tables: .venv/.group-docs
	$(COG) -r

benchmarks: install
	$(BIN)/python benchmarks/promotion.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/rules.py
	$(BIN)/python benchmarks/parsing.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/store_reads.py
	$(BIN)/python benchmarks/rejections.py
	$(BIN)/python benchmarks/capacity.py
	$(BIN)/python benchmarks/watch.py $(TRACES) --seed 1

# NVIDIA's AIPerf takes 900 MB and has pins of its own, so it gets its own environment.
.venv/aiperf/bin/aiperf: | .venv/.installed
	@$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/aiperf
	@$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/aiperf/bin/python aiperf==0.13.0

benchmark-load-generator: install .venv/aiperf/bin/aiperf
	$(BIN)/python benchmarks/load_generator.py --aiperf .venv/aiperf/bin/aiperf

benchmark-traces: install .venv/aiperf/bin/aiperf
	$(BIN)/python benchmarks/traces.py --aiperf .venv/aiperf/bin/aiperf --mooncake $(TRACES)/mooncake-conversation-3000.jsonl

benchmark-search: install
	$(BIN)/python benchmarks/search.py --tasks $(TASKS)

benchmark-whole-run: install
	$(BIN)/python benchmarks/whole_run.py --tasks $(TASKS)

benchmark-scale: .venv/.group-test .venv/.extras
	$(BIN)/python benchmarks/scale.py

benchmark-engines-page: .venv/.group-test .venv/.extras
	$(BIN)/python benchmarks/engines_page.py

# Airflow and MLflow with their UIs, on the results of local runs.
up: .venv/.extras
	@$(BIN)/enginesweep up

# MLflow's UI on the results of local runs, at http://127.0.0.1:5000.
mlflow: .venv/.extras
	MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
	$(BIN)/mlflow server --host 127.0.0.1 --workers 1 --no-serve-artifacts --backend-store-uri \
		"$$($(BIN)/python -c 'from enginesweep.host import settings; print(settings.tracking_uri())')"

schema: install
	$(BIN)/enginesweep schema > include/configs/sweep.schema.json

# Pins what the resolver picks today. Delete constraints.txt's lines first to upgrade them.
constraints: install
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group test --group lint --group docs \
		--universal --python-version 3.11 --no-header --no-annotate --output-file constraints.txt
