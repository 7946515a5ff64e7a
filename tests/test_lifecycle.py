"""Starting, losing and stopping the daemon."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import DATA, ROOT, eventually

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import Client, ProtocolError

ARM = str(DATA / "arm.urdf")
SIMD = [sys.executable, ROOT / "scripts" / "simd.py"]


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_up_is_idempotent_idle_costs_no_cpu_and_down_leaves_nothing(new_sim):
    sim = new_sim()
    assert sim.status()["up"] is False
    assert sim.down() == {"stopped": False}
    assert sim.refusal("step").code == "daemon_down"
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: sim.up(usd=ARM), range(3)))
    assert sorted(result["already_up"] for result in results) == [False, True, True]
    (pid,) = {result["pid"] for result in results}
    assert "sim_reload" in sim.up(robot="hand")["note"]

    daemon = psutil.Process(pid)
    supervisor = daemon.parent()
    assert os.getpid() not in [parent.pid for parent in daemon.parents()]
    with Client(sim.socket) as client:
        client.call("step")
        time.sleep(0.2)
        used = daemon.cpu_times()
        time.sleep(1)
        assert daemon.cpu_times() == used

    assert sim.down() == {"stopped": True}
    eventually(lambda: is_dead(pid) and is_dead(supervisor.pid))
    assert not sim.socket.exists()


@pytest.mark.slow
def test_a_killed_daemon_shows_its_log_and_can_be_replaced(new_sim):
    sim = new_sim()
    pid = sim.up(usd=ARM)["pid"]
    with pytest.raises(WorkbenchError) as caught:
        sim.host.request("sim_step", {"n": 10**7}, on_progress=lambda _: is_dead(pid) or os.kill(pid, signal.SIGSEGV))
    eventually(lambda: "signal 11" in sim.status()["reason"])
    for error in (caught.value, sim.refusal("step")):
        assert error.code == "daemon_died"
        assert "Segmentation fault" in str(error)
    with pytest.raises(ProtocolError, match="signal 11"):
        Client(sim.socket).call("ping")
    assert sim.reload(ground=False)["params"]["usd"] == ARM
    os.kill(sim.status()["pid"], signal.SIGKILL)
    eventually(lambda: "signal 9" in sim.status().get("reason", ""))
    assert sim.down() == {"stopped": False}
    assert not sim.socket.exists()


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        ({"robot": "absent.json"}, "not_found", "no file 'absent.json'"),
        ({"usd": ARM, "extra_args": ["--dt", "-1"]}, "bad_argument", "dt must be"),
        ({"usd": ARM, "extra_args": ["--device", "cuda:0"]}, "unsupported", "cuda:0"),
        ({"extra_args": ["--bogus; touch x"]}, "start_failed", "unrecognized arguments: --bogus; touch x"),
        ({"runner": "slurm"}, "unsupported", "cannot run under Slurm"),
        ({"usd": ARM, "timeout": 0.01}, "start_failed", "did not answer in 0.01 s"),
    ],
)
def test_a_failed_start_says_why_and_leaves_no_daemon(new_sim, args, code, text):
    sim = new_sim()
    error = sim.refusal("up", **args)
    assert (error.code, text in str(error)) == (code, True), error
    assert sim.down() == {"stopped": False}


def test_a_cancelled_start_leaves_no_daemon(new_sim):
    sim, cancel = new_sim(), threading.Event()
    with pytest.raises(WorkbenchError, match="cancelled"):
        sim.host.request("sim_up", {"robot": "arm"}, on_progress=lambda _: cancel.set(), cancel=cancel)
    assert sim.down() == {"stopped": False}


@pytest.mark.slow
def test_down_interrupts_a_long_call_and_kills_a_hung_daemon(new_sim):
    sim = new_sim()
    sim.up(usd=ARM)
    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(sim.refusal, "step", n=10**7)
        eventually(lambda: sim.status().get("busy"))
        assert sim.down() == {"stopped": True}
        assert long_call.result().code == "cancelled"
    pid = sim.up(usd=ARM)["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert sim.down() == {"stopped": True}
    eventually(lambda: is_dead(pid))


def test_a_workspace_too_deep_for_a_socket_path_works(new_sim, tmp_path):
    home = tmp_path / ("deep é " * 20) / ("deeper" * 20)
    sim = new_sim(home=home, socket=home / ".cache" / "simd.sock")
    sim.up(usd=ARM)
    with Client(sim.socket) as client:
        assert client.call("step")["steps"] == 1


def test_the_foreground_daemon_takes_its_flags_and_replaces_only_a_stale_socket(new_sim):
    sim = new_sim()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(sim.socket))
    flags = "--headless --no-ground --no-self-collision --pos-iters 8 --stiffness 7 --damping 3 --effort 9 --dt 1/240"
    with subprocess.Popen([*SIMD, "--usd", "arm.urdf", *flags.split()], env=sim.env, cwd=DATA) as daemon:
        try:
            eventually(lambda: sim.status()["up"])
            second = subprocess.run([*SIMD, "--usd", ARM], env=sim.env, capture_output=True, text=True)
            assert (second.returncode, "already running" in second.stderr) == (1, True)
            for status in (sim.status(), sim.reload()):
                assert (status["dt"], status["ground"], status["pid"]) == (1 / 240, False, daemon.pid)
                expected = {"pos_iters": 8, "self_collisions": False, "stiffness": 7, "damping": 3, "effort": 9}
                assert status["params"] == {"usd": ARM, "velocity": 20, **expected}
                assert "no effect on this engine" in status["warnings"][1]
                assert "Self-collisions are off" in status["warnings"][0]
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    assert not sim.socket.exists()


def test_a_file_at_the_socket_path_is_not_deleted(new_sim):
    sim = new_sim()
    sim.socket.write_text("precious")
    assert "is not a socket" in str(sim.refusal("up", usd=ARM))
    sim.down()
    assert sim.socket.read_text() == "precious"


@pytest.mark.slow
def test_reload_keeps_what_is_omitted(new_sim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text(json.dumps({"usd": ARM, "poses": {"up": {"elbow": 1}}}))
    sim = new_sim(robot="mine.json")
    assert sim.up(ground=False)["robot"] == "mine"
    status = sim.reload(usd=DATA / "arm_zero_mass.urdf", pos_iters=9)
    assert (status["poses"], status["ground"]) == (["up"], False)
    assert sim.reload(ground=True)["params"]["usd"].endswith("arm_zero_mass.urdf")
    params = sim.reload(robot="gripper")["params"]
    assert (params["usd"].endswith("gripper.usda"), params["pos_iters"]) == (True, 9)
