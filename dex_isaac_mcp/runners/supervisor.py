"""Runs the job of a folder, and writes its output and its exit status there.

Usage: python supervisor.py FOLDER [LOCK_FD]. With a lock it detaches. It imports only the standard library, so any
interpreter can run it.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

FORMAT_VERSION = 1
JOB, PID, LOG, EXIT = "job.json", "pid", "output.log", "exit.json"
PYTHON = "{python}"


def write_exit(folder: Path, code: int) -> None:
    (folder / EXIT).write_text(json.dumps({"version": FORMAT_VERSION, "exit_code": code}))


def supervise(folder: Path, locks: list[int]) -> int:
    """The job inherits a lock, which therefore stays held for as long as either process lives."""
    job = json.loads((folder / JOB).read_text())
    command = [sys.executable if word == PYTHON else word for word in job["command"]]
    signal.signal(signal.SIGTERM, lambda *_: None)  # It goes to the whole group; stay to record what it does.
    with (folder / LOG).open("a") as log:
        try:
            env = {**os.environ, **job["env"]}
            code = subprocess.call(command, cwd=job["cwd"], env=env, stdout=log, stderr=log, pass_fds=locks)
        except OSError as error:
            print(error, file=log)
            code = 127
        end = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        print(f"[the process {end}]", file=log)
    write_exit(folder, code)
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
