"""Runs a module of `workers` in a subprocess: a JSON request on its standard input, and a JSON reply back."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import InternalError, ProtocolError
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.settings import LAUNCH, Settings

Ask = Callable[[str, Mapping[str, Any]], Any]

PROGRESS = "progress: "  # A line of a worker's standard error that begins so says what it is doing.

_LONGEST_SECONDS = 600


def ask_worker(
    settings: Settings, tick: Tick, name: str, request: Mapping[str, Any], python: str = sys.executable
) -> Any:
    command, env = [python, str(LAUNCH), name], {**os.environ, **settings.daemon_env()}
    pipe, deadline = subprocess.PIPE, time.monotonic() + _LONGEST_SECONDS
    with ExitStack() as opened:
        # Not a pipe: `communicate` does not go on writing after it has timed out.
        sent = opened.enter_context(tempfile.TemporaryFile("w+"))
        json.dump(request, sent)
        sent.seek(0)
        said = Path(opened.enter_context(tempfile.NamedTemporaryFile()).name)
        writing, reading = (opened.enter_context(said.open(mode, errors="replace")) for mode in "ar")
        lines: list[str] = []
        process = opened.enter_context(
            subprocess.Popen(command, env=env, stdin=sent, stdout=pipe, stderr=writing, errors="replace")
        )
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.1)
                    break
                lines += reading.readlines()
                doing = (line.removeprefix(PROGRESS).strip() for line in reversed(lines) if line.startswith(PROGRESS))
                tick(next(doing, name.rpartition(".")[2].replace("_", " ")))
                if time.monotonic() > deadline:
                    raise InternalError(f"the {name} worker took over {_LONGEST_SECONDS} s", "Try again.")
        finally:
            process.kill()
        complaints = "".join(lines) + reading.read()
    try:
        reply = json.loads(output)
    except ValueError:
        raise InternalError(f"the {name} worker failed", "Its output is below.", complaints[-3000:]) from None
    if "error" in reply:
        raise ProtocolError.from_json(reply)
    return reply["result"]
