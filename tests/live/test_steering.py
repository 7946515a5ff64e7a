"""The live_* tools, on a real process that steps an env whose reward has a closed form."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import BIN, call, eventually, mcp_session, pixels

from dex_isaac_mcp.live.film import thin_out
from dex_isaac_mcp.live.writer import SessionWriter
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import LAUNCH

STAGES = [
    {"name": "low", "knobs": {"env.gain": 0.2}, "promote": [{"metric": "Mean_Reward", "op": ">", "value": 0.1}]},
    {"name": "Mid", "knobs": {"env.gain": 0.6, "env.length": 2}, "commands": {"shift": {"by": 2}}},
    {"name": "high", "knobs": {"env.gain": 3}},
]
STAGES[1]["promote"] = [{"metric": "mean_reward", "op": ">=", "value": 0.9}]


def test_knobs_are_found_set_read_back_and_reset(steered):
    run = steered().dial()
    when = {row["name"]: row["takes_effect"] for row in run.knobs()["knobs"]}
    assert set(when) == {
        f"env.{name}"
        for name in ["gain", "decoy", "length", "noise", "root", "start_range", "weights.a", "weights.smoothness"]
    }
    assert (when["env.gain"], when["env.start_range"]) == ("at the next step", "at each env's next reset")
    changed = run.change({"env.gain": 3, "env.noise": 0, "env.weights.a": 0.5, "env.length": 10})
    assert changed["changes"][0] == {"name": "env.gain", "before": 1, "value": 3, "takes_effect": "at the next step"}
    run.after(2)
    at, rewards = changed["iteration"], run.series("mean_reward")
    assert (rewards[at], rewards[at + 1]) == (pytest.approx(1, abs=0.2), 1.5)
    assert run.series("mean_return")[at + 1] == 15

    before = run.knobs()
    for knobs, words in (
        ({"env.gian": 1}, "Did you mean 'env.gain'"),
        ({"env.gain": True}, "takes a number"),
        ({"env.length": 2.5}, "whole numbers"),
        ({"env.start_range": [1, -1]}, "backwards"),
        ({"env.start_range": 1}, "list of 2"),
        ({"env.copied": 1}, "no knob"),
    ):
        assert words in str(run.refusal("set", knobs={"env.decoy": 9, **knobs}, why="a test"))
    assert "needs a reason" in run.refusal("set", knobs={"env.gain": 1}, why=" ").message
    assert run.knobs() == before
    run.set(reset=["*"], why="enough")
    assert (run.value("env.gain"), "changed" in run.status()) == (1, False)
    assert [each["why"] for each in run.story("set")] == ["a test", "enough"]
    assert len(run.story("refused")) == 6


@pytest.mark.slow
def test_a_harmful_guarded_change_is_rolled_back_and_a_harmless_one_kept(steered):
    run = steered().dial()
    harmful = run.change({"env.gain": 0.7}, guard="mean_return", iterations=10)["guard"]
    assert (harmful["outcome"], run.value("env.gain")) == ("rolled_back", 1)
    assert (harmful["before"], harmful["after"]) == pytest.approx((5, 3.5), abs=0.3)
    blind = run.change({"env.gain": 1.001}, guard="decoy")["guard"]
    assert (blind["outcome"], "no way to fall" in blind["verdict"]) == ("inconclusive", True)
    assert run.change({"env.decoy": 4}, guard="return")["guard"]["outcome"] == "kept"
    assert run.change({"env.decoy": 5}, guard="min:decoy")["guard"]["outcome"] == "rolled_back"
    assert run.value("env.decoy") == 4
    assert "Did you mean 'mean_return'" in run.refusal("change", knobs={"env.gain": 2}, guard="mean_retrun").hint
    run.change({"env.noise": 1})
    assert run.change({"env.gain": 5}, guard="mean_reward")["guard"]["outcome"] == "kept"
    run.after(10)
    assert run.change({"env.gain": 2}, guard="decoy", iterations=1000, timeout=1)["guard"]["outcome"] == "watching"
    assert "being watched" in run.refusal("change", knobs={"env.gain": 3}).message
    run.control(action="stop")
    assert run.status()["guard"]["outcome"] == "cancelled"


@pytest.mark.slow
def test_a_change_that_gives_nan_or_raises_is_undone(steered):
    run = steered().dial()
    run.change({"env.gain": 2})
    for root, words in ((-1, "NaN or infinity in mean_reward"), (0, "ZeroDivisionError")):
        run.change({"env.root": root})
        assert words in run.after(3)["warnings"][-1]
        assert run.status()["changed"] == {"env.gain": 2}
    assert run.change({"env.root": -1}, guard="mean_reward")["guard"]["outcome"] == "rolled_back"


@pytest.mark.parametrize("root", [-1, 0])
@pytest.mark.slow
def test_a_bad_change_is_found_behind_a_harmless_one_and_a_bad_curriculum_is_dropped(steered, tmp_path, root):
    run = steered().dial()
    run.control(action="pause")
    run.change({"env.root": root})
    run.change({"env.decoy": 1})
    run.control(action="resume")
    assert "changed" not in run.after(25)
    (file := tmp_path / "stages.json").write_text(json.dumps([{"name": "a", "knobs": {"env.root": root}}]))
    run.curriculum(action="load", stage=str(file), why="a test")
    status = run.after(5)
    assert ("stage" in status, run.value("env.root"), len(run.story("stage"))) == (False, 1, 1)
    assert "now has none" in status["warnings"][-1]


@pytest.mark.slow
def test_a_reward_term_is_added_from_a_file(steered, tmp_path):
    run = steered().dial()
    (file := tmp_path / "my terms.PY").write_bytes(
        b"\xef\xbb\xbfdef late(env):\r\n    return env.steps / (env.decoy - 7)\r\n"
        b"def wordy(env):\r\n    return 'much'\r\ndef wrong(env):\r\n    return env.nothing\r\n"
    )
    for name, words in (("wordy", "gave much"), ("wrong", "(line 6)"), ("lat", "Did you mean 'late'")):
        assert words in str(run.refusal("add_reward", function=f"{file}:{name}", weight=1, why="a test"))
    run.change({"env.noise": 0})
    at = run.add_reward(function=f"{file}:late", weight=-7, why="a test")["iteration"]
    run.after(2)
    assert run.series("mean_return")[at + 1] == pytest.approx(5 + 1 + 2 + 3 + 4 + 5)
    (other := tmp_path / "other.py").write_text("def late(env):\n    return float('nan') if env.steps == 2 else 0")
    run.add_reward(function=f"{other}:late", weight=-7, why="a test")
    at = run.after(5)["iteration"]
    assert run.series("mean_return")[at] == pytest.approx(20)  # The first code is back.
    run.change({"env.decoy": 7})
    assert "has given 0 since" in run.after(2)["warnings"][-1]


@pytest.mark.slow
def test_a_curriculum_promotes_by_its_rules_and_by_hand(steered, tmp_path):
    (file := tmp_path / "stages.json").write_text(json.dumps({"stages": STAGES}), "utf-8-sig")
    run = steered().dial(curriculum=str(file))
    eventually(lambda: run.status()["iteration"] > 30)
    ladder = run.curriculum()
    assert (ladder["stage"], ladder["since"], ladder["rules"][0]["met"]) == ("Mid", 10, False)
    assert (run.series("mean_reward")[1], run.series("decoy")[11]) == (pytest.approx(0.2, abs=0.15), 2)
    run.curriculum(action="manual", why="a test")
    assert run.curriculum(action="advance", why="a test")["stage"] == "high"
    assert "last stage" in run.refusal("curriculum", action="advance", why="a test").message
    run.curriculum(action="goto", stage="LOW", why="a test")
    assert (run.after(12)["stage"], run.value("env.length"), run.value("env.gain")) == ("low", 5, 0.2)
    run.curriculum(action="auto", why="a test")
    assert run.after(1)["stage"] == "Mid"
    file.write_text(json.dumps([{"name": "a", "commands": {"shift": {"bye": 1}}}]))
    assert "It takes (by, times=1)" in run.refusal("curriculum", action="load", stage=str(file), why="a test").hint
    assert run.control(action="call", name="shift", args={"by": 0.5, "times": 2}, why="a test")["returned"] == "5.0"
    assert run.status()["commands"] == {"shift": "Adds to the decoy."}


def test_a_reply_is_written_after_the_status_that_goes_with_it(tmp_path, monkeypatch):
    writer, written = SessionWriter(tmp_path), []
    monkeypatch.setattr(mailbox, "write", lambda path, values: written.append(path.name))

    def resume():  # On the writer's own thread, so that all three are in one batch.
        writer.replace(mailbox.STATUS, {"state": "running"})
        writer.reply("a.json", {})
        writer.replace(mailbox.STATUS, {"state": "running"})

    writer.run_in_background(resume)
    writer.close()
    assert written == [mailbox.STATUS, "a.json"]


@pytest.mark.slow
def test_a_finished_run_stays_readable_and_is_replayed_without_what_was_undone(steered):
    first = steered("first").dial()
    first.change({"env.gain": 2})
    first.control(action="call", name="shift", args={"by": 3}, why="a test")
    first.change({"env.root": -1})
    first.after(3)
    first.change({"env.gain": 4})
    (first.folder / "end").touch()
    assert first.process.wait() == 0
    assert (first.status()["state"], first.value("env.gain")) == ("finished", 4)
    assert "is finished" in first.refusal("change", knobs={"env.gain": 1}).message
    assert first.events(note="<b>done</b>")["events"][-1]["what"] == "<b>done</b>"
    report = first.metrics(names=["*REWARD"], plot=True)
    assert (report["summaries"][0]["metric"], pixels(report).shape) == ("mean_reward", (450, 800, 4))

    second = steered("second").dial(replay=str(first.folder))
    eventually(lambda: len(second.story("set", "call")) == 3)
    theirs, ours = ([(each["iteration"], each["what"]) for each in run.story("set", "call")] for run in (first, second))
    assert ours == [*theirs[:2], (theirs[3][0] - 1, theirs[3][1])]  # One iteration was thrown away.
    listing = second.trainer.call("live_status")["sessions"]
    assert [(row["run_name"], row["state"]) for row in listing] == [
        ("mine/second", "running"),
        ("mine/first", "finished"),
    ]
    assert second.trainer.call("live_knobs")["run_name"] == "mine/second"


@pytest.mark.slow
def test_pause_pictures_clips_and_a_diagnosis(steered):
    run = steered().dial()
    paused = run.control(action="pause")["iteration"]
    assert pixels(run.look())[0, 0].tolist() == [200, 0, 50]  # As the env draws its fifth step.
    assert "paused" in run.refusal("diagnose").message
    assert (run.status()["state"], run.status()["iteration"]) == ("paused", paused)
    run.control(action="resume")
    assert Image.open(run.look(seconds=0.4, env="worst")["path"]).n_frames == 10
    assert "from 0 to 0" in run.refusal("look", env=1).hint
    assert "no terrains" in run.refusal("look", env="stairs").hint
    assert "attach_runner" in run.refusal("checkpoint").hint
    run.change({"env.length": 100})
    (finding,) = run.diagnose(seconds=2)["findings"]
    assert (finding["code"], finding["hertz"]) == ("chatter", 25)
    assert finding["knobs"] == {"env.weights.smoothness": 0}
    run.look(every=5, seconds=0.1)
    eventually(lambda: len(list(run.live.glob("media/progress/*.gif"))) > 1, 60)
    assert all(int(path[-11:-4]) % 5 == 0 for path in run.look(every=0)["progress_clips"])


def test_a_trainer_from_before_an_upgrade_can_still_have_its_progress_clips_drawn(tmp_path):
    buffer = ClipBuffer.lasting(0.2, 0.02)
    while buffer.show(lambda: np.zeros((30, 40, 3), np.uint8), "a caption"):
        pass
    buffer.save(tmp_path / "reel.npz")
    clip = tmp_path / "iteration_0000010.gif"
    request = json.dumps({"reel": str(tmp_path / "reel.npz"), "path": str(clip), "budget_mb": 1}).encode()

    def reply():
        return json.loads(subprocess.check_output([sys.executable, LAUNCH, "workers.film"], input=request))

    assert reply() == {"result": pytest.approx(0.2, abs=0.05)}
    assert list(tmp_path.iterdir()) == [clip]
    assert reply().keys() == {"error", "code", "hint"}  # The recording is gone.


def test_progress_clips_are_thinned_to_their_budget_and_keep_both_ends(tmp_path):
    for iteration in range(10, 1001, 10):
        (tmp_path / f"iteration_{iteration:07}.gif").write_bytes(bytes(100))
        thin_out(tmp_path, 850)
    kept = sorted(int(path.stem[-7:]) for path in tmp_path.iterdir())
    assert (len(kept), kept[0], kept[-1]) == (8, 10, 1000)
    assert np.diff(kept).max() < 300


@pytest.mark.slow
def test_mcp_and_the_cli_reach_a_session_under_another_root(steered, tmp_path):
    run = steered(folder=tmp_path / "else where" / "x").dial()

    async def script(client):
        (row,) = (await call(client, "live_status", root=str(tmp_path / "else where")))["sessions"]
        return [each.type for each in (await client.call_tool("live_look", {"run_name": row["run_name"]})).content]

    assert mcp_session(run.trainer, script) == ["image", "text"]
    words = ["live", "set", run.name, "--knobs", "env.start_range=-1,0.5", "env.gain=2", "--why", "a test"]
    done = subprocess.run([BIN / "dex-isaac", *words], env=run.trainer.env, capture_output=True, check=True)
    assert [each["value"] for each in json.loads(done.stdout)["changes"]] == [[-1, 0.5], 2]

    (opener := tmp_path / "xdg-open").write_text(f'#!/bin/sh\nprintf %s "$1" >"{tmp_path}/opened"')
    opener.chmod(0o755)
    env = {**run.trainer.env, "PATH": f"{tmp_path}:{os.environ['PATH']}", "DISPLAY": ":0"}
    master, terminal = os.openpty()
    subprocess.run([BIN / "dex-isaac", "live", "look", run.name], env=env, stdout=terminal, check=True)
    os.close(master)
    os.close(terminal)
    eventually(lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text())
    assert Image.open((tmp_path / "opened").read_text()).size == (40, 30)
