"""Sixteen clients, while clients, the MCP server, the daemon and jobs are killed and the disk fills up.

DEX_TEST_SOAK sets the number of requests. The faults come in the first half, and memory is watched in the second.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from soak_clients import EXCUSED
from support import DATA, ROOT, eventually, require
from train_support import OWN_SCRIPT, Trainer

REQUESTS = int(os.environ.get("DEX_TEST_SOAK", 6000))
KINDS = ["blocking"] * 7 + ["pipelining"] * 4 + ["agent"] * 2 + ["trainer"] * 2 + ["scientist"]
FAULTS = ("client", "mcp_server", "daemon", "job", "disk")
REQUESTS_A_FAULT = 500

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600 + REQUESTS // 20)]


class Soak:
    def __init__(self, folder, runner):
        self.folder, self.home, self.dice = folder, folder / "home", random.Random(0)
        settings = {"SOCKET": self.home / "s.sock", "RENDERER": "raster", "TRAIN_SCRIPT": OWN_SCRIPT}
        self.host, self.runner, self.faults, self.clients = Trainer(self.home, **settings), runner, Counter(), {}
        self.other = Trainer(folder / "other", RUNNER=runner, TRAIN_SCRIPT=OWN_SCRIPT)  # Docker sees no new mount.
        for fault in EXCUSED:
            (folder / fault).touch()

    def up(self):
        self.daemon = psutil.Process(self.host.call("sim_up", robot=DATA / "arm_m_zup.usda")["pid"])

    def launch(self, number):
        command = [sys.executable, Path(__file__).with_name("soak_clients.py"), KINDS[number], number]
        env = {**(self.other if number == KINDS.index("trainer") else self.host).env, "PYTHONPATH": str(ROOT / "tests")}
        self.clients[number] = subprocess.Popen(map(str, [*command, self.dice.random(), self.folder]), env=env)

    def counts(self):
        assert not [KINDS[number] for number, client in self.clients.items() if client.poll() is not None]
        return Counter(b"".join(path.read_bytes() for path in self.folder.glob("*.stats")).decode())

    def until(self, count):
        while self.counts()["."] < count:
            time.sleep(0.1)

    def mark(self, fault):
        with (self.folder / fault).open("ab") as file:
            file.write(b".")

    def ours(self):
        """The processes that have a home of this soak in their environment."""
        found = psutil.process_iter(["environ", "cmdline"], ad_value=())
        return [
            each
            for each in found
            if (each.info["environ"] or {}).get("ISAAC_MCP_HOME", "").startswith(f"{self.folder}/")
        ]

    def running(self, word):
        return [each for each in self.ours() if any(part.endswith(word) for part in each.info["cmdline"][1:2])]

    def break_client(self):
        client = self.clients[number := self.dice.randrange(len(KINDS))]
        client.kill(), client.wait()
        self.launch(number)

    def break_mcp_server(self):
        with suppress(psutil.NoSuchProcess):
            self.dice.choice(eventually(self.connected_servers, 120)).kill()

    def connected_servers(self):
        return [each for each in self.running("dex-isaac-mcp") if (self.folder / f"{each.pid}.server").exists()]

    def break_daemon(self):
        self.mark("daemon")
        self.daemon.kill()
        self.up()
        self.mark("daemon")

    def break_job(self):
        job = self.dice.choice(eventually(lambda: self.running(OWN_SCRIPT.name), 120))
        with suppress(psutil.NoSuchProcess):
            supervisor = [each for each in self.ours() if each.pid == job.ppid()]
            for process in [job, *supervisor * self.dice.randrange(2)]:
                process.kill()

    def break_disk(self):
        self.mark("disk")
        with suppress(OSError), (self.home / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(2**16)):
                pass
        time.sleep(2)
        (self.home / "filler").unlink()
        self.mark("disk")

    def end(self):
        for client in self.clients.values():
            client.kill(), client.wait()
        eventually(lambda: not [each for each in self.ours() if "compose" in each.info["cmdline"]], 120)
        self.host.close(), self.other.close()
        self.host.call("sim_down")


@pytest.fixture
def soak(tmp_path_factory, monkeypatch):
    (home := (folder := tmp_path_factory.mktemp("soak")) / "home").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", home], capture_output=True)
    require(not mounted.returncode, "root, to mount a small disk")
    if image := os.environ.get("DEX_TEST_IMAGE"):
        (folder / "mine.yaml").write_text(f"services: {{isaac-lab: {{image: {image}}}}}")
        monkeypatch.setenv("DOCKER_HOST", os.environ["DEX_TEST_DOCKER_HOST"])
        monkeypatch.setenv("COMPOSE_FILE", str(folder / "mine.yaml"))
    made = Soak(folder, "compose" if image else "local")
    try:
        yield made
    finally:
        made.end()
        subprocess.run(["umount", "--lazy", home], check=True)


def test_nothing_hangs_is_lost_crossed_corrupted_or_left_running(soak):
    began = time.monotonic()
    soak.up()
    criteria = [{"metric": "return", "op": ">", "value": 0}]
    soak.host.call("exp_goal", name="g", task="T", criteria=criteria, eval_script=DATA / "project" / "score.py")
    for number in range(len(KINDS)):
        soak.launch(number)
    for number, count in enumerate(range(REQUESTS_A_FAULT, REQUESTS // 2, REQUESTS_A_FAULT)):
        soak.until(count)
        getattr(soak, f"break_{(fault := FAULTS[number % len(FAULTS)])}")()
        soak.faults[fault] += 1
    calm = soak.counts()["."]
    soak.until(calm + REQUESTS // 8)
    watched = [soak.daemon, *eventually(soak.connected_servers, 120)]
    before = [each.memory_info().rss / 1e6 for each in watched]
    soak.until(max(REQUESTS, calm + REQUESTS // 2))
    after, counts = [each.memory_info().rss / 1e6 for each in watched], soak.counts()
    soak.end()

    eventually(lambda: not soak.ours())
    if soak.runner == "compose":
        assert subprocess.check_output([shutil.which("docker"), "ps", "--all", "--quiet"]) == b""
    files = [path for path in soak.folder.rglob("[!.]*") if path.suffix in (".json", ".npz")]
    for path in files:
        assert json.loads(path.read_text()) is not None if path.suffix == ".json" else dict(np.load(path)), path
    states = Counter(run["state"] for each in (soak.host, soak.other) for run in each.list()["runs"])
    print(
        f"\n{counts['.']:,} requests checked and {counts['x']:,} failed by a fault, in {time.monotonic() - began:.0f} s"
    )
    print(
        f"faults: {dict(soak.faults)}; runs, one trainer's on {soak.runner}: {dict(states)}; files read: {len(files)}"
    )
    print(f"MB of the daemon and the MCP servers: {np.round(before, 1)}, then {np.round(after, 1)}")
    assert (set(soak.faults), {"running", "pending"} & set(states)) == (set(FAULTS), set())
    assert np.subtract(after, before).max() < 20
