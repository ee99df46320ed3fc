#!/usr/bin/env bash
# This repository's judge. Exit 0: every check passes. 1: a check fails. 2: it cannot judge.
# It is CI without what a sandbox cannot give: containers, act and a network of its own.
set -uo pipefail
cd "$(dirname "$0")" || exit 2

for tool in ruff mypy lint-imports pytest; do
  [[ -x .venv/bin/$tool ]] || { echo "oracle: cannot judge: $tool is missing. Run: make setup" >&2; exit 2; }
done

status=0
make lint-python || status=1
# With CI=true, a test that lacks a system program would fail rather than be skipped.
env -u CI .venv/bin/pytest --quiet --numprocesses auto --ignore tests/image --ignore tests/workflows || status=1
exit "$status"
