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
uv run pytest -m slow --durations 40
