"""Runs the engine contract on this machine, and writes a report."""

import json
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dex_isaac_mcp import __version__
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import UnsupportedError, WorkbenchError
from dex_isaac_mcp.host.contract import CHECKS, SCENE_CHECKS, ContractError, ContractRunner
from dex_isaac_mcp.host.doctor import check_machine
from dex_isaac_mcp.host.router import Host
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.lifecycle import temporary_daemon

REPORT_VERSION = 1


def run_selftest(
    settings: Settings, engine: str, runner: str | None, print_line: Callable[[str], None]
) -> dict[str, Any]:
    """Run the checks on a temporary daemon, write the report, and return a summary.

    If the daemon does not start, the first check fails and the others are not run. An engine may refuse a check of
    scenes as `unsupported`, which is neither a pass nor a failure.
    """
    rows = []
    daemon_status = None
    with temporary_daemon(settings, "selftest") as daemon_settings:
        host = Host(daemon_settings, "selftest")
        bench = ContractRunner(host, daemon_settings.socket.parent, engine, runner)
        for check in CHECKS:
            row = _run_check(check, bench, daemon_settings.socket)
            rows.append(row)
            print_line(f"{row['status']:12}{row['check']}")
            daemon_status = daemon_status or _daemon_status(host)
            if daemon_status is None:
                print_line("The simulator did not start, so the other checks were not run.")
                break
    passed = sum(row["status"] == "ok" for row in rows)
    unsupported = [row for row in rows if row["status"] == "unsupported"]
    summary = {"ok": passed + len(unsupported) == len(CHECKS), "engine": engine, "passed": passed, "of": len(CHECKS)}
    report = {
        "version": REPORT_VERSION,
        **summary,
        "release": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "daemon": daemon_status,
        "checks": rows,
        "doctor": dump(check_machine(settings, engine, runner)),
    }
    path = settings.cache / f"selftest-{engine}.json"
    path.write_text(json.dumps(report, indent=2) + "\n")
    failures = [f"The check '{row['check']}' failed: {row['error']}" for row in rows if "error" in row]
    gaps = [f"The check '{row['check']}' needs what this engine lacks: {row['reason']}" for row in unsupported]
    return {**summary, "report": str(path), "warnings": failures + gaps}


def _run_check(check: Callable[[ContractRunner], None], bench: ContractRunner, socket: Path) -> dict[str, Any]:
    began = time.monotonic()
    outcome = {"status": "ok"}
    try:
        check(bench)
    except (ContractError, WorkbenchError) as error:
        if check in SCENE_CHECKS and isinstance(error, WorkbenchError) and error.code == UnsupportedError.code:
            outcome = {"status": "unsupported", "reason": str(error)}
        else:
            outcome = {"status": "failed", "error": str(error), "log": address.log_tail(socket, 60)}
    return {"check": check.__name__.replace("_", " "), "seconds": round(time.monotonic() - began, 1), **outcome}


def _daemon_status(host: Host) -> dict[str, Any] | None:
    """Return what the report says of the daemon, or None if it is not running."""
    status = host.call("sim_status")
    return {key: status[key] for key in ("engine", "device", "warnings")} if status["up"] else None
