"""Runs the engine contract on this machine, and writes a report."""

import json
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dex_isaac_mcp import __version__
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host.contract import CHECKS, Bench, ContractError
from dex_isaac_mcp.host.doctor import examine
from dex_isaac_mcp.host.router import Host
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.lifecycle import temporary_daemon

REPORT_VERSION = 1


def run_selftest(settings: Settings, engine: str, runner: str | None, say: Callable[[str], None]) -> dict[str, Any]:
    """On a daemon of its own. If that cannot start, the one failure stands for all the checks."""
    rows, status = [], None
    with temporary_daemon(settings, "selftest") as own:
        bench = Bench(host := Host(own), own.socket.parent, engine, runner)
        for check in CHECKS:
            rows.append(_run(check, bench, own.socket))
            say(f"{rows[-1]['status']:7}{rows[-1]['check']}")
            status = status or _status(host)
            if status is None:
                break
    passed = sum(row["status"] == "ok" for row in rows)
    summary = {"ok": passed == len(CHECKS), "engine": engine, "passed": passed, "of": len(CHECKS)}
    path = settings.cache / f"selftest-{engine}.json"
    machine = {"release": __version__, "python": platform.python_version(), "system": platform.platform()}
    report = {"version": REPORT_VERSION, **summary, **machine, "daemon": status, "checks": rows}
    path.write_text(json.dumps({**report, "doctor": dump(examine(settings, engine, runner))}, indent=2) + "\n")
    failures = [f"{row['check']}: {row['error']}" for row in rows if "error" in row]
    return {**summary, "report": str(path), "warnings": failures}


def _run(check: Callable[[Bench], None], bench: Bench, socket: Path) -> dict[str, Any]:
    began, outcome = time.monotonic(), {"status": "ok"}
    try:
        check(bench)
    except (ContractError, WorkbenchError) as error:
        outcome = {"status": "failed", "error": str(error), "log": address.log_tail(socket, 60)}
    return {"check": check.__name__.replace("_", " "), "seconds": round(time.monotonic() - began, 1), **outcome}


def _status(host: Host) -> dict[str, Any] | None:
    status = host.call("sim_status")
    return {key: status[key] for key in ("engine", "device", "warnings")} if status["up"] else None
