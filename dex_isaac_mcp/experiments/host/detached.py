"""Starts and stops the process that drives an experiment or a search, which outlives whoever started it."""

import sys
from collections.abc import Callable
from pathlib import Path

from dex_isaac_mcp.core.files import file_lock
from dex_isaac_mcp.errors import StartError
from dex_isaac_mcp.experiments.host.record.ledger import (
    DRIVER_JOB,
    STARTING_LOCK,
    Ledger,
    read_versioned,
    write_versioned,
)
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import LAUNCH, Settings
from dex_isaac_mcp.train.host.runs import output

_ORDERS_FILE = "orders.json"
_SECONDS_TO_STOP = 5


def start_driver(module: str, ledger: Ledger, number: int, work_folder: Path, record_start: Callable[[], None]) -> None:
    """Run a module of this package as the driver of a goal's experiment or search of this number.

    Args:
        record_start: It is called while the driver already counts as alive, so that nobody sees a start with none.
    """
    job_folder = work_folder / DRIVER_JOB
    runner = LocalRunner()
    with file_lock(work_folder / STARTING_LOCK):
        stop_driver(work_folder)  # The previous driver may still be making its clip.
        orders = {"settings": ledger.settings.recorded(), "goal": ledger.name, "number": number}
        write_versioned(work_folder / _ORDERS_FILE, orders)
        record_start()
        command = (sys.executable, str(LAUNCH), module, str(work_folder / _ORDERS_FILE))
        runner.start(Job(job_folder, command, Path.cwd(), {}), lambda _: None)
        if not runner.is_running(job_folder) and not (job_folder / supervisor.EXIT).exists():
            log = output.tail(job_folder / supervisor.LOG, 15)
            raise StartError("the background process did not start", "Make the same call again.", log)


def stop_driver(work_folder: Path) -> None:
    """Stop a driver, if it is alive. The runs that it started go on."""
    LocalRunner().stop(work_folder / DRIVER_JOB, _SECONDS_TO_STOP)


def read_orders() -> tuple[Ledger, int]:
    """In a driver, give the goal's ledger and the number of what it is to drive."""
    orders = read_versioned(Path(sys.argv[1]))
    return Ledger.find(Settings.restored(orders["settings"]), orders["goal"]), orders["number"]
