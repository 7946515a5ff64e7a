"""Runs the job of a folder, and writes its output and its exit status there.

Usage: python supervisor.py FOLDER [LOCK_FD]. With a lock it detaches. It imports only the standard library, so any
interpreter can run it.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

FORMAT_VERSION = 1
JOB = "job.json"
PID = "pid"
LOG = "output.log"
BEGUN = "begun.json"
EXIT = "exit.json"
PYTHON = "{python}"  # In a command, it stands for the Python that runs this supervisor.
ENDPOINT = "{endpoint}"  # In a command, it stands for HOST:PORT, a free port of the machine that the job begins on.


def write_json(path: Path, /, **values: object) -> None:
    """Write a record atomically, with the format's version and the time."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    partial.write_text(json.dumps({"version": FORMAT_VERSION, "time": time.time(), **values}, indent=1))
    partial.replace(path)


def write_exit(folder: Path, code: int, **more: object) -> None:
    """Record that the job has ended. A negative code is the signal that killed it."""
    write_json(folder / EXIT, exit_code=code, **more)


def how_it_ended(code: int) -> str:
    """An exit code in words, to follow "the process"."""
    return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


def own_temporary_folder() -> str:
    """Make a temporary folder for this user alone.

    Isaac Lab logs in TMPDIR/isaaclab, which only the first user to run it on a machine can write.
    """
    import tempfile  # It is slow to import, and most calls of the CLI never come here.

    usual = Path(tempfile.gettempdir())
    name = f"dex-isaac-{os.getuid()}"
    folder = usual if usual.name == name else usual / name
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's. Set TMPDIR to a folder of your own.")
    return str(folder)


def _free_endpoint() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"{os.uname().nodename}:{probe.getsockname()[1]}"


def supervise(folder: Path, locks: list[int]) -> int:
    """Run the job to its end, and return its exit status as a shell would give it.

    The job inherits the locks, which therefore stay held for as long as either process lives.
    """
    job = json.loads((folder / JOB).read_text())
    command = [sys.executable if word == PYTHON else word for word in job["command"]]
    command = [_free_endpoint() if word == ENDPOINT else word for word in command]
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):  # They go to the whole group; stay to record what they do.
        signal.signal(number, lambda caught, _: signals.append(caught))
    write_json(folder / BEGUN, host=os.uname().nodename)
    with (folder / LOG).open("a+") as log:
        try:
            env = {**os.environ, **job["env"]}
            if first := env.get("ISAAC_MCP_TRAIN_PATH"):
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [first, env.get("PYTHONPATH")]))
            if "ISAAC_MCP_RUN_DIR" in job["env"]:
                env["TMPDIR"] = own_temporary_folder()
            code = subprocess.call(command, cwd=job["cwd"], env=env, stdout=log, stderr=log, pass_fds=locks)
        except OSError as error:
            print(error, file=log)
            code = 127
        log.flush()
        status = os.fstat(log.fileno())
        is_mid_line = status.st_size > 0 and os.pread(log.fileno(), 1, status.st_size - 1) != b"\n"
        if is_mid_line:
            print(file=log)
        print(f"[the process {how_it_ended(code)}]", file=log)
    write_exit(folder, code, signalled=bool(signals), last_output=status.st_mtime)
    return code if code >= 0 else 128 - code


def main() -> int:
    folder, locks = Path(sys.argv[1]), [int(word) for word in sys.argv[2:]]
    if locks:
        # The caller made this process a group leader. It ends here, so that the job is nobody's child.
        (folder / PID).write_text(str(os.getpgrp()))
        if os.fork():
            return 0
    return supervise(folder, locks)


if __name__ == "__main__":
    raise SystemExit(main())
