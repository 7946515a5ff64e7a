#!/usr/bin/env bash
# Every check: the quick tests, lint, types, import rules, the generated reference, the public surface, then the slow tests.
set -euo pipefail
cd "$(dirname "$0")/.."
uv run pytest
uv run ruff check .
uv run ruff format --check .
uv run mypy
uv run lint-imports
uv run scripts/write_reference.py --check
uv run scripts/pin_surface.py --check
uv run pytest -m 'slow and not long' --durations 40
if [ "$(date +%s)" -lt "${BEGIN_LONG_TESTS_BY:-99999999999}" ]; then
  uv run pytest -m long --durations 10
else
  echo "NOT RUN, for lack of time on this machine: uv run pytest -m long"
fi
