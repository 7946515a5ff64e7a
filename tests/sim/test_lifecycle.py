"""Starting, losing and stopping the daemon."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from start_support import SlowIsaac
from support import BIN, DATA, ROOT, eventually

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import Client, ProtocolError
from dex_isaac_mcp.protocol.address import run_folder
from dex_isaac_mcp.sim.host.lifecycle import is_gone
from dex_isaac_mcp.sim.host.waiting import is_starting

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
        assert sum(daemon.cpu_times()[:2]) - sum(used[:2]) < 0.025  # Its look at the socket may fall on a clock tick.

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
@pytest.mark.parametrize("tool", ["up", "reload"])
def test_isaacs_start_outlives_a_cancel_ctrl_c_and_the_timeout_and_is_joined(new_sim, tmp_path, tool):
    isaac, cancel = SlowIsaac(tmp_path), threading.Event()
    sim, args = new_sim(python=isaac.python), {"usd": ARM, "engine": "isaac"}
    if tool == "reload":
        sim.up(usd=ARM, ground=False)
    with pytest.raises(WorkbenchError, match="The simulator goes on starting"):
        sim.host.request(f"sim_{tool}", args, on_progress=lambda _: isaac.launches and cancel.set(), cancel=cancel)
    assert sim.refusal(tool, **args, timeout=0.05).code == "still_going"
    words = [BIN / "dex-isaac", "sim", tool, "--usd", ARM, "--engine", "isaac"]
    with subprocess.Popen(words, env=sim.env, stdout=subprocess.PIPE) as cli:
        eventually(lambda: is_starting(sim.host.settings))
        time.sleep(0.5)  # It has its turn, and needs a moment to find the start.
        cli.send_signal(signal.SIGINT)
        assert "goes on starting" in json.loads(cli.stdout.read())["hint"]
    assert "starting" in sim.status()["reason"]
    status = sim.host.request(f"sim_{tool}", args, on_progress=lambda _: isaac.let_through())
    assert (status["already_up"], status["ground"], "note" in status, isaac.launches) == (False, tool == "up", False, 1)


@pytest.mark.slow
def test_a_start_that_fails_while_nobody_waits_is_told_by_the_status(new_sim, tmp_path):
    isaac = SlowIsaac(tmp_path)
    sim = new_sim(python=isaac.python)
    assert sim.refusal("up", usd=ARM, engine="isaac", timeout=0.05).code == "still_going"
    isaac.let_through("echo no GPU was found; exit 3")
    eventually(lambda: "no GPU was found" in sim.status()["reason"])
    assert sim.down() == {"stopped": False}
    assert "no daemon at" in sim.status()["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["up", "reload"])
@pytest.mark.parametrize("stage", ["checking the robot", "starting the simulator"])
def test_a_down_that_races_a_start_stops_it_and_both_say_so(new_sim, tmp_path, monkeypatch, tool, stage):
    # On an idle machine, the check of the robot can end before the first progress report is due.
    monkeypatch.setattr("dex_isaac_mcp.runners.context._REPORT_SECONDS", 0)
    isaac, reached = SlowIsaac(tmp_path), threading.Event()
    sim = new_sim(python=isaac.python)

    def start():
        args = {"usd": ARM, "engine": "isaac"}
        with pytest.raises(WorkbenchError) as caught:
            sim.host.request(f"sim_{tool}", args, on_progress=hold)
        return caught.value

    def hold(progress):
        if progress.message.startswith(stage) and not reached.is_set():
            reached.set()
            eventually(lambda: is_locked(run_folder(sim.socket) / "stop.lock"))

    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start)
        assert reached.wait(60)
        assert "starting" in sim.status()["reason"]
        assert sim.down() == {"stopped": True}
        error = starting.result()
    assert (error.code, "sim_down was called" in error.message) == ("cancelled", True)
    assert ("no daemon at" in sim.status()["reason"], sim.down()) == (True, {"stopped": False})


@pytest.mark.slow
def test_ups_and_downs_at_once_give_only_true_reasons(new_sim):
    sim = new_sim()

    def act(number):
        time.sleep(0.07 * number)
        try:
            return sim.up(usd=ARM) if number % 3 else sim.down()
        except WorkbenchError as error:
            return error

    with ThreadPoolExecutor(13) as pool:
        errors = [result for result in pool.map(act, range(13)) if isinstance(result, WorkbenchError)]
    assert [str(error) for error in errors if "sim_down was called" not in error.message] == []


@pytest.mark.slow
@pytest.mark.parametrize("deleted", [".cache", ".cache/simd.sock"])
@pytest.mark.parametrize("starts_again", [False, True])
def test_a_daemon_whose_socket_is_deleted_ends_and_spares_the_next(new_sim, tmp_path, deleted, starts_again):
    sim = new_sim(home=tmp_path, socket=tmp_path / ".cache" / "simd.sock")
    old = sim.up(usd=ARM)["pid"]
    subprocess.run(["rm", "-r", tmp_path / deleted], check=True)
    new = sim.up(usd=ARM)["pid"] if starts_again else None
    eventually(lambda: is_dead(old) and (starts_again or is_gone(sim.host.settings)))
    assert (sim.status().get("pid"), sim.down()) == (new, {"stopped": starts_again})


@pytest.mark.slow
def test_deleting_the_cache_during_a_start_is_named(new_sim, tmp_path):
    isaac = SlowIsaac(tmp_path)
    sim = new_sim(home=tmp_path, socket=tmp_path / ".cache" / "simd.sock", python=isaac.python)

    def delete(_):
        if isaac.launches:
            shutil.rmtree(tmp_path / ".cache", ignore_errors=True)

    with pytest.raises(WorkbenchError, match="was deleted during the start"):
        sim.host.request("sim_up", {"usd": ARM, "engine": "isaac"}, on_progress=delete)
    isaac.let_through("exit")


@pytest.mark.slow
def test_the_env_server_ends_when_its_socket_is_deleted(new_sim, tmp_path):
    sim = new_sim(home=tmp_path, socket=tmp_path / ".cache" / "simd.sock")
    sim.host.call("env_make", env_id="CartPole-v1")
    address = f"{sim.socket}.envs"
    (server,) = [
        process.pid for process in psutil.process_iter(["cmdline"]) if address in (process.info["cmdline"] or ())
    ]
    shutil.rmtree(tmp_path / ".cache")
    eventually(lambda: is_dead(server))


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


def test_a_signal_that_does_not_interrupt_the_main_thread_still_stops_the_daemon(new_sim):
    sim = new_sim()
    with subprocess.Popen([*SIMD, "--usd", ARM], env=sim.env) as daemon:
        try:
            eventually(lambda: sim.status()["up"])
            other = next(thread.id for thread in psutil.Process(daemon.pid).threads() if thread.id != daemon.pid)
            os.kill(other, signal.SIGTERM)  # Linux tries the thread that is named first.
            assert daemon.wait(30) == 0
        finally:
            daemon.kill()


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
