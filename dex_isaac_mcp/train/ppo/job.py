"""The command line that the built-in trainer's jobs share: training, replaying and auditing."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from dex_isaac_mcp.errors import WorkbenchError


def job_parser(description: str | None) -> argparse.ArgumentParser:
    """Make a parser that takes `key=value` overrides as `overrides`. A job adds its own flags."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--task-file", type=Path, help="the run's own copy of the file that defines its task")
    return parser


def run_job(job: Callable[[argparse.Namespace], int | None], parser: argparse.ArgumentParser) -> NoReturn:
    """Run a job and exit with its status. An error that is the user's to fix is printed with no traceback."""
    try:
        status = job(parser.parse_args())
    except WorkbenchError as error:
        raise SystemExit(f"error: {error}") from None
    raise SystemExit(status)
