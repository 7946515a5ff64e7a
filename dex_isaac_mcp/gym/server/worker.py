"""The process that holds one client's env. Whatever the env does, be it a crash or a hang, stays in here."""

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

REQUEST, REPLY = struct.Struct("<8sI"), struct.Struct("<HQ")  # A verb or an HTTP status, and the body's length.
GRACE_SECONDS = 3


class Dialect(Protocol):
    """Its first verb is `make`."""

    def answer(self, verb: str, body: bytes) -> bytes: ...

    def close(self) -> None: ...


def serve(channel: socket.socket, make_dialect: Callable[[], Dialect]) -> None:
    os.setpgid(0, 0)  # Ctrl-C then reaches only the front, which can end whatever the env has started.
    os.dup2(2, 1)  # The server's standard output has only its URL.
    np.random.seed()  # Each fork would draw the same numbers.
    threading.Thread(target=_follow_the_front, daemon=True).start()
    dialect, requests = make_dialect(), channel.makefile("rb")
    with suppress(ConnectionError):
        while len(header := requests.read(REQUEST.size)) == REQUEST.size:
            verb, length = REQUEST.unpack(header)
            if len(body := requests.read(length)) < length:
                break
            status, reply = _answer(dialect, verb.rstrip(b"\0").decode(), body)
            channel.sendall(REPLY.pack(status, len(reply)) + reply)
    dialect.close()


def _answer(dialect: Dialect, verb: str, body: bytes) -> tuple[int, bytes]:
    try:
        return 200, dialect.answer(verb, body)
    except Exception as raised:
        if not isinstance(raised, WorkbenchError):
            traceback.print_exc()
        error = as_env_error(raised)
        return error.status, json.dumps(error.to_json()).encode()


def _follow_the_front() -> None:
    """An env that hangs would never read that the front has been killed."""
    if front := multiprocessing.parent_process():
        front.join()
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)
