"""The Isaac Lab 2.3.2 profiles. Kit cannot run here: the packages are the real wheel's, and the scripts only echo."""

import ast
import json
import os
import re
import shutil
import sys

import pytest
from support import isaac_lab
from train_support import OWN_SCRIPT

pytestmark = pytest.mark.slow

TASK = "Isaac-Cartpole-v0"


@pytest.fixture
def lab(new_trainer, tmp_path, monkeypatch):
    (checkout := tmp_path / "IsaacLab").mkdir()
    (checkout / "source").symlink_to(isaac_lab("2.3.2/isaaclab/source"))
    for library in ("skrl", "rsl_rl"):
        (folder := checkout / "scripts" / "reinforcement_learning" / library).mkdir(parents=True)
        for script in ("train.py", "play.py"):
            shutil.copy(OWN_SCRIPT, folder / script)
    monkeypatch.setenv("PYTHONPATH", f"{checkout}/source/isaaclab:{checkout}/source/isaaclab_tasks")
    return new_trainer(ACCEPT_EULA="yes", PYTHON=sys.executable)


def given_to_script(lab, **args):
    name = lab.start(TASK, **args)["run_name"]
    assert lab.wait(name)["state"] == "succeeded"
    return json.loads(lab.text(name).splitlines()[0].removeprefix("argv "))


def test_tasks_are_read_from_the_source_and_kit_needs_consent(lab):
    assert {TASK, "Isaac-Cartpole-Direct-v0"} <= set(lab.tasks("cartpole")["tasks"]["rsl_rl"])
    assert f"Did you mean {TASK!r}" in lab.refusal("start", "Isaac-Cartpole").hint
    assert "profile='skrl'" in lab.refusal("start", "Isaac-Humanoid-AMP-Walk-Direct-v0", profile="rsl_rl").hint
    lab.settings["ACCEPT_EULA"] = "no"
    assert lab.refusal("start", TASK).code == "consent"


def test_skrl_takes_a_path(lab, tmp_path):
    (checkpoint := tmp_path / "agent_5.pt").write_text("x")
    words = given_to_script(lab, run_name="a", device=1, seed=3, checkpoint=checkpoint, fine_tune=True)
    assert words[:9] == [
        "--task",
        TASK,
        "--headless",
        "--device",
        "cuda:1",
        "--seed",
        "3",
        "--checkpoint",
        str(checkpoint),
    ]
    assert words[-1] == "agent.agent.experiment.experiment_name=a"


def test_rsl_rl_resumes_from_the_very_file_by_isaac_labs_own_search(lab, tmp_path):
    experiment = lab.logs / "rsl_rl" / "cartpole"
    for name in ("a.b", "a.b2", "azb"):
        (folder := experiment / f"2026-01-01_00-00-00_{name}").mkdir(parents=True)
        for step in (1, 10):
            (folder / f"model_{step}.pt").write_text("x")
    wanted = experiment / "2026-01-01_00-00-00_a.b" / "model_1.pt"
    words = given_to_script(
        lab, run_name="c", checkpoint="/workspace/isaaclab/logs/" + str(wanted.relative_to(lab.logs))
    )
    assert ("--resume" in words, words[-1]) == (True, "--run_name=c")

    source = isaac_lab("2.3.2/isaaclab/source/isaaclab_tasks/isaaclab_tasks/utils/parse_cfg.py").read_text()
    (function,) = [node for node in ast.parse(source).body if getattr(node, "name", "") == "get_checkpoint_path"]
    exec(ast.unparse(function), names := {"os": os, "re": re})
    patterns = [words[words.index(flag) + 1] for flag in ("--load_run", "--checkpoint")]
    assert names["get_checkpoint_path"](str(experiment), *patterns) == str(wanted)
    assert "same experiment" in lab.refusal("start", TASK, checkpoint=shutil.copy(wanted, tmp_path)).message
    assert "is rsl_rl's" in lab.refusal("start", TASK, checkpoint=wanted, profile="skrl").message
