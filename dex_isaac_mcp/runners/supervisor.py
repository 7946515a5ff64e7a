"""Runs the job of a folder, detached, and writes its output and its exit status there.

Usage: python supervisor.py FOLDER LOCK_FD. It imports only the standard library, so any interpreter can run it.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

FORMAT_VERSION = 1
JOB, PID, LOG, EXIT = "job.json", "pid", "output.log", "exit.json"


def supervise(folder: Path, lock: int) -> None:
    """The job inherits the lock, which therefore stays held for as long as either process lives."""
    job = json.loads((folder / JOB).read_text())
    signal.signal(signal.SIGTERM, lambda *_: None)  # It goes to the whole group; stay to record what it does.
    try:
        code = subprocess.call(job["command"], cwd=job["cwd"], env={**os.environ, **job["env"]}, pass_fds=[lock])
    except OSError as error:
        print(error, flush=True)
        code = 127
    ending = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    print(f"[the process {ending}]", flush=True)
    (folder / EXIT).write_text(json.dumps({"version": FORMAT_VERSION, "exit_code": code}))


def main() -> None:
    folder, lock = Path(sys.argv[1]), int(sys.argv[2])
    # The caller made this process a group leader. It ends here, so that the job is nobody's child.
    (folder / PID).write_text(str(os.getpgrp()))
    if os.fork() == 0:
        supervise(folder, lock)


if __name__ == "__main__":
    main()
