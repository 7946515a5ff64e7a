"""The real runners of rsl_rl and skrl, in the releases of Isaac Lab 3.0 and of 2.3.2, on Gymnasium's pendulum.

The package is installed as the docs say for a script of one's own: with --no-deps.
"""

import json
import os
import re
import subprocess
import sys

import pytest
from live_support import check_rollback, tensors
from support import DATA, ROOT, eventually, isaac_lab
from train_support import require_trainer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SPOILER = """
def later(env):
    if env.g == 8:
        env.state = env.state * float("nan")
    return float("nan") if env.g == 9 else 0.0
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run(["uv", "pip", "install", "-q", "--no-deps", "--target", folder, ROOT], check=True)
    return folder


def launch(run, installed, library, release, *words):
    require_trainer()
    path = [installed, *[isaac_lab("2.3.2-libraries")] * (release == "2.3.2")]
    env = {**os.environ, "PYTHONPATH": ":".join(map(str, path))}
    return run.launch(isaac_lab("python"), DATA / "steered_ppo.py", library, run.folder, *words, env=env)


@pytest.mark.parametrize("release", ["3.0", "2.3.2"])
@pytest.mark.parametrize("library", ["rsl_rl", "skrl"])
def test_rollback_nan_and_stop(steered, installed, library, release):
    run = launch(steered(), installed, library, release, 10**6).begun()
    assert run.status()["adapters"] == ["gymnasium", library]
    run.change({"agent.adaptive_learning_rate": False, "agent.learning_rate": 0.002})
    assert run.after(2) and run.metrics(names=["learning_rate"])["summaries"][0]["latest"] == 0.002
    check_rollback(run, "agent.learning_rate", 0.01)
    assert "explores" in run.diagnose(seconds=1)["notes"][-1]

    run.change({"env.l": 0})  # The step divides by it.
    assert "ZeroDivisionError" in run.after(3)["warnings"][-1]
    (file := run.folder / "terms.py").write_text(SPOILER)
    run.add_reward(function=f"{file}:later", weight=1, why="a test")
    for knobs in ({"env.g": 9}, {"env.g": 8}):
        rescues = len(run.story("rollback"))
        run.change(knobs)
        eventually(lambda rescues=rescues: len(run.story("rollback")) > rescues)
        run.after(25)
        assert (len(run.story("rollback")), run.value("env.g")) == (rescues + 1, 10)
    assert None not in run.status()["headline"].values()

    (state := run.live / "checkpoints" / "good" / "learner.state").write_bytes(state.read_bytes()[:-99])
    assert "damaged" in run.refusal("checkpoint", action="rollback", name="good", why="a test").message
    assert tensors(run.control(action="stop")["checkpoint"])
    assert (run.process.wait(), run.status()["state"]) == (0, "stopped")


@pytest.mark.parametrize("library", ["rsl_rl", "skrl"])
def test_an_untouched_run_gets_the_same_rewards(steered, installed, library):
    runs = [launch(steered(name), installed, library, "3.0", 25, name) for name in ("plain", "wrapped")]
    assert [run.process.wait() for run in runs] == [0, 0], runs[1].output()
    plain, wrapped = (re.findall(r"rewards \w{64}", run.output()) for run in runs)
    assert plain == wrapped != []
    assert (runs[1].status()["state"], runs[1].status()["iteration"]) == ("finished", 25)


def test_the_step_path_never_reads_a_value_off_the_device():
    require_trainer()
    done = subprocess.run([sys.executable, ROOT / "scripts" / "check_step_path.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert "logical_or" in report.pop("operations")
    assert report == {
        "device": "meta",
        "steps": 500,
        "control": True,
    }
