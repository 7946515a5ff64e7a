"""The process that holds one client's env. If the env crashes or hangs, no other client is affected."""

import json
import multiprocessing
import os
import signal
import socket
import struct
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.gym.errors import as_env_error

REQUEST_HEADER = struct.Struct("<8sI")  # The verb, and the length of the body.
REPLY_HEADER = struct.Struct("<HQ")  # The HTTP status, and the length of the body.
GRACE_SECONDS = 3  # How long an env has to close before it is killed.


class Dialect(Protocol):
    """One protocol's way of driving an env. The first verb that it gets is `make`."""

    def answer(self, verb: str, body: bytes) -> bytes: ...

    def close(self) -> None: ...


def serve(channel: socket.socket, make_dialect: Callable[[], Dialect]) -> None:
    """Answer the server's requests in order, until the server closes the channel."""
    os.setpgid(0, 0)  # Ctrl-C then reaches only the server, which can end whatever the env has started.
    os.dup2(2, 1)  # The server's standard output has only its URL.
    np.random.seed()  # Otherwise every fork would draw the same numbers.
    threading.Thread(target=_exit_when_server_dies, daemon=True).start()
    dialect = make_dialect()
    requests = channel.makefile("rb")
    with suppress(ConnectionError):
        while len(header := requests.read(REQUEST_HEADER.size)) == REQUEST_HEADER.size:
            verb, length = REQUEST_HEADER.unpack(header)
            body = requests.read(length)
            if len(body) < length:
                break
            status, reply = _answer(dialect, verb.rstrip(b"\0").decode(), body)
            channel.sendall(REPLY_HEADER.pack(status, len(reply)) + reply)
    dialect.close()


def _answer(dialect: Dialect, verb: str, body: bytes) -> tuple[int, bytes]:
    try:
        return 200, dialect.answer(verb, body)
    except Exception as raised:
        if not isinstance(raised, WorkbenchError):
            traceback.print_exc()
        error = as_env_error(raised)
        return error.status, json.dumps(error.to_json()).encode()


def _exit_when_server_dies() -> None:
    """Kill this process group once the server is gone. A worker whose env hangs would not see the channel close."""
    if server := multiprocessing.parent_process():
        server.join()
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)
