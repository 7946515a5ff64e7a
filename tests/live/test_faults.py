"""Timeouts, kills, damaged requests and a full disk."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import BIN, DATA, eventually, require

from dex_isaac_mcp.protocol import mailbox

pytestmark = pytest.mark.slow


def hung(run):
    (run.folder / "hang").touch()
    eventually(lambda: time.time() - (run.live / "status.json").stat().st_mtime > 0.3)
    return run


def asking(run, *words):
    command = [BIN / "dex-isaac", "live", words[0], run.name, *words[1:]]
    return subprocess.Popen(command, env=run.trainer.env, stdout=subprocess.DEVNULL)


def test_a_request_that_timed_out_is_never_applied_even_if_its_sender_was_killed(steered):
    run = hung(steered(STALL_SECONDS=0.3).dial())
    error = run.refusal("change", knobs={"env.gain": 5}, timeout=0.3)
    assert (error.code, "stalled" in error.message, run.status()["state"]) == ("timeout", True, "stalled")
    sender = asking(run, "set", "--knobs", "env.gain=6", "--why", "a test", "--timeout", "1.5")
    (request,) = eventually(lambda: list(run.live.glob("requests/*.json")))
    sender.kill()
    sender.wait()
    eventually(lambda: time.time() - request.stat().st_mtime > 1.6)
    (run.folder / "hang").unlink()
    eventually(lambda: run.story("refused"))
    assert (run.value("env.gain"), len(run.story("withdrawn")), run.story("set")) == (1, 1, [])


def test_every_answer_tells_the_truth_when_timeouts_race_the_run(steered):
    run, draw, applied = steered().dial(), random.Random(0), []
    for gain in range(2, 30):
        try:
            run.change({"env.gain": gain}, timeout=draw.uniform(0, 0.15))
            applied.append(gain)
        except Exception as error:
            assert error.code == "timeout"
    run.after(3)
    assert [int(each["what"].rpartition(" ")[2]) for each in run.story("set")] == applied


def test_a_request_can_be_written_by_hand_and_rubbish_is_refused(steered):
    run = steered().dial()
    good = {"tool": "live_set", "args": {"knobs": {"env.gain": 2}, "why": "by hand"}}
    texts = {"a": b"{", "b": b"[1]", "c": b'{"tool": "sim_down"}', "d": b"\xff" * 9, "e": b"[" * 10**5}
    texts |= {"f": json.dumps({**good, "version": 2}).encode(), "g": json.dumps(good).encode("utf-8-sig")}
    os.mkfifo(run.live / "requests" / "pipe.json")
    for name, text in texts.items():
        (path := run.folder / "draft").write_bytes(text)
        os.utime(path, (time.time() - 10,) * 2)
        path.rename(run.live / "requests" / f"{name}.json")
    replies = {
        name: eventually(lambda name=name: mailbox.read(run.live / "replies" / f"{name}.json")) for name in texts
    }
    assert [name for name, reply in replies.items() if reply["ok"]] == ["g"]
    assert run.after(2)["changed"] == {"env.gain": 2}


def test_killing_the_agent_at_any_moment_leaves_the_run_unharmed(steered):
    run, draw = steered().dial(), random.Random(0)
    commands = (["set", "--knobs", "env.decoy=3", "--why", "a"], ["look", "--seconds", "1"], ["diagnose"])
    for words in commands * 4:
        sender, deadline = asking(run, *words), time.monotonic() + draw.choice([0.1, 10])
        while time.monotonic() < deadline and sender.poll() is None and not list(run.live.glob("requests/*")):
            time.sleep(0.001)
        time.sleep(draw.uniform(0, 0.2))
        sender.kill()
        sender.wait()
    assert "warnings" not in run.after(5)
    noise, rewards = np.random.default_rng(0), run.series("mean_reward")
    expected = [(noise.uniform(), 1 + noise.normal(0, 0.1, 5))[1] for _ in range(2 * len(rewards))]
    assert list(rewards.values()) == pytest.approx(np.reshape(expected, (-1, 10)).mean(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_killing_the_run_leaves_every_file_readable(steered, seed):
    run = steered().dial(service_every_steps=1)
    run.change({"env.gain": 2})
    sender = asking(run, "diagnose", "--seconds", "60")
    time.sleep(random.Random(seed).uniform(0, 0.5))
    run.end()
    assert sender.wait() == 1
    for path in run.live.rglob("*.json*"):
        assert all(map(json.loads, path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]))
    with (run.live / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 9999, "metr')
    assert (run.status()["state"], run.value("env.gain"), len(run.story("set"))) == ("dead", 2, 1)
    assert run.metrics()["iterations"][1] < 9999


def test_a_run_on_another_machine_is_judged_by_its_pulse(steered):
    run = steered().dial()
    run.end()
    mailbox.write(path := run.live / "session.json", {**mailbox.read(path), "boot": "another"})
    assert run.status()["state"] == "running"
    os.utime(run.live / "run.lock", (time.time() - 61,) * 2)
    assert run.status()["state"] == "dead"
    mailbox.write(path, {"version": 2})
    assert "later release" in run.refusal("status").message


@pytest.mark.parametrize(("how", "state"), [("raise", "failed"), ("interrupt", "stopped"), ("stop", "stopped")])
def test_how_a_run_ended(steered, how, state):
    run = steered().dial()
    if how == "stop":
        run.control(action="stop")
    elif how == "interrupt":
        run.process.send_signal(signal.SIGINT)
    else:
        (run.folder / how).touch()
    assert ((run.process.wait() == 0), run.status()["state"]) == (how == "stop", state)


def test_a_full_disk_stops_nothing_and_loses_no_iteration(steered, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], capture_output=True)
    require(not mounted.returncode, "root, to mount a small disk")
    run = steered(folder=disk / "run")
    try:
        run.launch(sys.executable, DATA / "steered_gym.py", run.folder, "{}").begun()
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2**21))
        assert run.refusal("change", knobs={"env.gain": 2}).code == "os_error"
        eventually(lambda: time.time() - (run.live / "status.json").stat().st_mtime > 3)
        before = run.status()["iteration"]
        (disk / "filler").unlink()
        eventually(lambda: run.status()["iteration"] > before + 20)
        assert run.change({"env.gain": 3})["changes"][0]["before"] == 1
        assert list(iterations := run.series("mean_reward")) == list(range(1, len(iterations) + 1))
    finally:
        run.end()
        subprocess.run(["umount", disk], check=True)
