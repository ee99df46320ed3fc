PYTHON ?= python3
BIN := .venv/bin
WORKFLOWS := $(wildcard .github/workflows/*.yml workflows/*.yml)
ACTIONS := $(wildcard action.yml */action.yml)
SCRIPTS := .ci/run .ci/base-image .ci/release oracle.sh $(wildcard composite/*.sh src/*/workspace/inside/imports/*.sh src/*/workspace/inside/imports/*-bin/*)

.PHONY: demo setup test-fast test bench lint lint-python lint-workflows lock schema

demo: .venv/.has-runtime
	$(BIN)/heartbeat demo

setup: .venv/.has-test .venv/.has-lint

test-fast: .venv/.has-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not integration and not e2e'

# Three workers keep two cores busy, because many tests wait for a child.
test: .venv/.has-test
	$(BIN)/pytest --numprocesses 3 --dist worksteal --cov

bench: .venv/.has-test
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.workspaces
	$(BIN)/python -m benchmarks.meter
	$(BIN)/python -m benchmarks.month

lint: lint-python lint-workflows

lint-python: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

lint-workflows: .venv/.has-lint
	$(BIN)/zizmor --offline --quiet --strict-collection $(WORKFLOWS) $(ACTIONS)
	$(call need,actionlint) $(WORKFLOWS)
	$(call need,shellcheck) $(SCRIPTS)

# Regenerates the config's JSON Schema from the settings structs.
schema: .venv/.has-runtime
	$(BIN)/python -m servo_heartbeat.config.schema > docs/heartbeat.schema.json

# Keeps the pins that still fit. To move them all: make lock UPGRADE=1
lock: | $(BIN)/uv
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' \
	| $(BIN)/uv pip compile pyproject.toml - --quiet --universal --python-version 3.11 --generate-hashes \
	    --no-annotate --custom-compile-command 'make lock' --output-file requirements.lock $(if $(UPGRADE),--upgrade)

need = $(if $(shell command -v $1),$1,$(error $1 is not installed. Your package manager or conda-forge has it))

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

.venv/.has-runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --require-hashes --requirement requirements.lock
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --editable .
	@touch $@

.venv/.has-test .venv/.has-lint: .venv/.has-%: .venv/.has-runtime
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	@touch $@
