"""Starts the daemon, runs it, and reports why it could not start."""

import argparse
import faulthandler
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dex_isaac_mcp.core.command import SimChoice
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import InternalError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.daemon_flags import flag_parser, options_from

# Handlers go on this logger, because Isaac Lab clears those of the root.
log = logging.getLogger("dex_isaac_mcp")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the daemon in the foreground, and return its exit status."""
    code = _run(argv)
    if "omni.kit.app" in sys.modules:  # Kit's threads can hang the interpreter's own exit.
        logging.shutdown()
        os._exit(code)
    return code


def _run(argv: Sequence[str] | None) -> int:
    # These take effect only if set before numpy and MuJoCo load. BLAS threads would spin after each of our small
    # products, and MuJoCo would load a windowing library that the renderer does not need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["MUJOCO_GL"] = "disable"
    sys.setswitchinterval(0.001)  # The socket thread must not wait long for its turn during a long call.
    log.setLevel(logging.INFO)
    log.propagate = False
    _log_to(logging.StreamHandler())
    faulthandler.enable()
    try:
        settings = Settings.from_env()
        flags = flag_parser(settings).parse_args(argv)
        claim = address.Claim(flags.socket.absolute())
    except (WorkbenchError, OSError) as error:
        log.error("%s", to_workbench_error(error))
        return 1
    try:
        _serve(claim, flags, settings)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        failure = to_workbench_error(error)
        log.error("%s", failure, exc_info=isinstance(failure, InternalError))
        # Leave the error for the host to raise. For a bug or a library's failure, the host shows the log instead.
        if not isinstance(failure, InternalError) and not failure.__cause__:
            with suppress(OSError):
                address.refusal_path(claim.path).write_text(json.dumps(failure.to_json()))
        return 1
    return 0


def _log_to(handler: logging.Handler) -> None:
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)


def _serve(claim: address.Claim, flags: argparse.Namespace, settings: Settings) -> None:
    if not flags.supervised:
        _log_to(logging.FileHandler(address.log_path(claim.path), "w", "utf-8"))
    claim.end_process_when_lost()
    options = options_from(flags)
    log.info("starting the %s engine (process %d)", options.engine, os.getpid())

    from dex_isaac_mcp.daemon.loop import MainLoop
    from dex_isaac_mcp.sim.workbench import Workbench

    bench = Workbench(
        replace(settings, socket=claim.path, sim=parse(SimChoice, {"sim": flags.sim}).sim), options, flags.supervised
    )
    loop = MainLoop(bench, claim.listen())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, lambda *_: loop.stop())
    address.starting_path(claim.path).unlink(missing_ok=True)
    log.info("ready on %s", claim.path)
    loop.run(flags.leave_after)
    claim.withdraw()
    loop.close()
    log.info("stopped")
