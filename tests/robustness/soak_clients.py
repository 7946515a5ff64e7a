"""The clients of the soak. Each is a process that makes seeded requests, and checks each reply, until it is killed.

Usage: KIND NUMBER SEED FOLDER. What it counts goes to a file in FOLDER, where it also reads what is being broken.
"""

import contextlib
import faulthandler
import json
import os
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
from support import RawClient, mcp_session

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol import Client

HANG_SECONDS = 120
EXCUSED = {
    "daemon": {"daemon_down", "daemon_died"},
    "disk": {"os_error", "start_failed"},
}


class Judge:
    """A fault's file grows by a byte when the fault begins, and by another once it is mended."""

    def __init__(self, folder, number):
        self.folder, self.stats = folder, (folder / f"{number}.stats").open("ab", buffering=0)
        self.answered_in = self.epochs()["daemon"]

    def epochs(self):
        return {fault: (self.folder / fault).stat().st_size for fault in EXCUSED}

    @contextlib.contextmanager
    def watching(self, count=1):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        before = self.epochs()
        try:
            yield
            self.stats.write(b"." * count)
            self.answered_in = before["daemon"]
        except WorkbenchError as error:
            # A client that sent nothing while the daemon was down is told once that there is a new one.
            if error.code == "reloaded" and (self.answered_in % 2 or self.answered_in != self.epochs()["daemon"]):
                self.answered_in = before["daemon"]
                return
            faults = [fault for fault, now in self.epochs().items() if now % 2 or now != before[fault]]
            if not any(error.code in EXCUSED[fault] for fault in faults):
                raise
            self.stats.write(b"x")
            time.sleep(0.2)


def failure(reply):
    error = WorkbenchError(reply["error"], "")
    error.code = reply["code"]
    return error


def request(dice):
    """A command, its arguments, and a test that only the reply to this very request passes."""
    mark, unit, n = f"m{dice.getrandbits(48):x}", round(dice.random(), 4), dice.randint(1, 20)
    name, width = f"n{dice.randrange(8)}", dice.randint(16, 48)
    choices = {
        8: ("set_targets", {"unit": [unit] * 3}, lambda reply: reply.get("unit") == [unit] * 3),
        7: ("set_pose", {"name": mark}, lambda reply: mark in reply.get("error", "")),
        6: ("step", {"n": n}, lambda reply: reply.get("steps", 0) >= n),
        5: ("get_joint_state", {}, lambda reply: "pos" in reply),
        4: ("status", {}, lambda reply: "up" in reply),
        3: ("step", {mark: 1}, lambda reply: mark in reply.get("error", "")),
        2: ("set_params", {"stiffness": 100 + n}, lambda reply: reply.get("params", {}).get("stiffness") == 100 + n),
        1: ("snapshot", {"name": name}, lambda reply: reply.get("name") == name),
        0.9: ("restore", {"name": name}, lambda reply: name in str(reply)),
        0.1: ("spawn_object", {"name": name, "pos": [1 + int(name[1]), 0, 1]}, lambda reply: name in str(reply)),
        0.11: ("remove_object", {"name": name}, lambda reply: name in str(reply)),
        0.05: ("capture", {"width": width, "height": 16}, lambda reply: reply.get("width") == width),
        0.06: (
            "trace",
            {"seconds": 0.5, "plot": False, "name": f"{name}.npz"},
            lambda reply: name in reply.get("path", ""),
        ),
        0.07: (
            "sweep",
            {"param": "damping", "values": [n], "steps": 20},
            lambda reply: f"'damping': {n}" in str(reply),
        ),
        0.02: ("reset", {"settle": 1}, lambda reply: "pos_residual" in reply),
    }
    return dice.choices(list(choices.values()), list(choices))[0]


def check(reply, is_its_own):
    if reply.get("code") == "internal" or not is_its_own(reply):
        raise failure(reply) if "error" in reply else AssertionError(f"another's reply: {reply}")


def blocking(dice, judge):
    client = Client(timeout=None)
    while True:
        name, args, is_its_own = request(dice)
        with judge.watching():
            try:
                reply = client.call(name, **args)
            except WorkbenchError as error:
                reply = error.to_json()
            check(reply, is_its_own)


def pipelining(dice, judge):
    while True:
        batch = dict(enumerate(request(dice) for _ in range(dice.randint(2, 8))))
        with judge.watching(len(batch)):
            try:
                with contextlib.closing(RawClient(os.environ["ISAAC_MCP_SOCKET"])) as client:
                    client.socket.settimeout(None)
                    for number, (name, args, _) in batch.items():
                        client.send(number, name, **args)
                    client.socket.shutdown(1)
                    replies = [json.loads(line) for line in client.lines if line.endswith(b"\n")]
            except OSError:
                replies = []
            for reply in replies:
                check(reply.get("result", reply), batch.pop(reply["id"])[2])
            if batch:
                raise failure({"error": f"{len(batch)} replies were lost", "code": "daemon_died"})


def agent(dice, judge):
    """It goes on with a new server when its own is killed, which it sees as a closed connection."""
    from mcp import MCPError, types

    async def script(client):
        (judge.folder / f"{psutil.Process().children()[-1].pid}.server").touch()
        while True:
            name, args, is_its_own = request(dice)
            with judge.watching():
                try:
                    result = await client.call_tool(f"sim_{name}", args)
                except MCPError as error:
                    if error.code == types.CONNECTION_CLOSED:
                        return
                    raise
                check(json.loads(result.content[-1].text), is_its_own)

    while True:
        mcp_session(SimpleNamespace(env=os.environ), script)


def trainer(dice, judge):
    """A job may be killed, so any end will do; but it must end, and its log must be its own."""
    host = Host()
    while True:
        mark = f"m{dice.getrandbits(48):x}"
        script = f"import time; print('said {mark}'); time.sleep({dice.uniform(0, 3):.2f})"
        with judge.watching(4):
            host.call("train_start", task="T", run_name=mark, device="cpu", extra_args=["--do", script])
            if dice.random() < 0.3:
                host.call("train_stop", run_name=mark)
            status = host.call("train_wait", run_name=mark, timeout=HANG_SECONDS)
            assert status["state"] in ("succeeded", "failed", "stopped", "lost"), status
            said = [line for line in host.call("train_logs", run_name=mark)["text"].splitlines() if line[:5] == "said "]
            assert said in ([], [f"said {mark}"]), said
            assert mark in [run["run_name"] for run in host.call("train_list")["runs"]]


def scientist(dice, judge):
    host = Host()
    while True:
        mark = f"m{dice.getrandbits(48):x}"
        with judge.watching(2):
            host.call("exp_note", goal="g", kind="feedback", text=mark)
            assert mark in host.call("exp_status", goal="g")["unanswered"]
        time.sleep(0.5)


if __name__ == "__main__":
    kind, number, seed, folder = sys.argv[1:]
    globals()[kind](random.Random(seed), Judge(Path(folder), number))
