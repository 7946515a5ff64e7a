"""The Isaac Lab 2.3.2 profiles, on a checkout that stands in for it: Kit cannot run here."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from lab_2_support import AMP, CAMERA, TASK, given_to_script, new_lab, write_task
from PIL import Image, ImageSequence
from support import BIN

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(new_trainer, tmp_path, monkeypatch):
    return new_lab(new_trainer, tmp_path, monkeypatch)


def test_tasks_are_read_from_the_source_and_kit_needs_consent(lab):
    listed = lab.tasks("Isaac-")["tasks"]
    assert (listed["rsl_rl"], listed["skrl"]) == ([TASK], [CAMERA, TASK, AMP])
    assert f"Did you mean {TASK!r}" in lab.refusal("start", "Isaac-Cartpole").hint
    assert "profile='skrl'" in lab.refusal("start", AMP, profile="rsl_rl").hint
    lab.settings["ACCEPT_EULA"] = "no"
    assert lab.refusal("start", TASK).code == "consent"


def test_skrl_takes_a_path(lab, tmp_path):
    (checkpoint := tmp_path / "agent_5.pt").write_text("x")
    words = given_to_script(lab, TASK, run_name="a", device=1, seed=3, checkpoint=checkpoint, fine_tune=True)
    expected = ["--task", TASK, "--headless", "--device", "cuda:1", "--seed", "3", "--checkpoint", str(checkpoint)]
    assert (words[:9], words[-1]) == (expected, "agent.agent.experiment.experiment_name=a")


def test_rsl_rl_resumes_from_the_very_file(lab, tmp_path):
    experiment = lab.logs / "rsl_rl" / "cartpole"
    for name in ("a.b", "a.b2", "azb"):
        (folder := experiment / f"2026-01-01_00-00-00_{name}").mkdir(parents=True)
        for step in (1, 10):
            (folder / f"model_{step}.pt").write_text("x")
    wanted = experiment / "2026-01-01_00-00-00_a.b" / "model_1.pt"
    in_container = f"/workspace/isaaclab/logs/{wanted.relative_to(lab.logs)}"
    assert given_to_script(lab, TASK, run_name="c", checkpoint=in_container)[-1] == "--run_name=c"
    assert f"loaded {wanted}\n" in lab.text("c")
    assert "same experiment" in lab.refusal("start", TASK, checkpoint=shutil.copy(wanted, tmp_path)).message
    assert "is rsl_rl's" in lab.refusal("start", TASK, checkpoint=wanted, profile="skrl").message


@pytest.mark.parametrize("task", [AMP, CAMERA])
def test_a_task_that_needs_a_flag_trains_and_is_evaluated_as_it_is_listed(lab, task):
    given_to_script(lab, task, run_name="a")
    assert lab.eval("a", episodes=2)["mean_return"] == 1


def test_cameras_that_the_user_enabled_are_enabled_in_the_evaluation(lab, tmp_path):
    (tmp_path / "IsaacLab/source/isaaclab_tasks/isaaclab_tasks/camera/env_cfg.py").write_text("from .other import Cfg")
    given_to_script(lab, CAMERA, run_name="a", extra_args=["--enable_cameras", "--video"])
    assert lab.eval("a", episodes=2)["mean_return"] == 1


def test_a_clip_has_no_black_frame_and_the_live_view_gets_pictures(lab):
    assert "--enable_cameras" not in given_to_script(lab, TASK, run_name="a")
    clip = Image.open(lab.play("a", seconds=0.2)["path"])
    assert min(np.median(frame.convert("L")) for frame in ImageSequence.Iterator(clip)) > 150
    command = [BIN / "dex-isaac", "train", "play", "a", "--live"]
    live = subprocess.run(command, env=lab.env, capture_output=True, text=True)
    assert (live.returncode, "The live view is at" in live.stdout) == (0, True), live.stderr


def test_the_tasks_of_an_extension_are_listed_trained_and_evaluated(lab, tmp_path):
    write_task(package := tmp_path / "mine" / "my_tasks" / "tasks", "My-Task-v0")
    package.with_name("__init__.py").write_text(
        "import sys\nassert 'isaaclab_tasks' in sys.modules\nfrom . import tasks"
    )
    assert "MODULE:TASK" in lab.refusal("start", "My-Task-v0", profile="skrl").hint
    lab.start("my_tasks:My-Task-v0", run_name="missing", profile="skrl")
    assert "there is no module 'my_tasks'" in lab.wait("missing")["reason"]
    lab.settings["TRAIN_PATH"] = tmp_path / "mine"
    assert lab.tasks("my-task")["tasks"] == {"skrl": ["My-Task-v0"], "rsl_rl": ["My-Task-v0"]}
    given_to_script(lab, "My-Task-v0", run_name="a")
    assert lab.eval("a", episodes=2)["mean_return"] == 1


def test_a_task_is_named_with_a_module_that_is_installed_or_in_the_current_folder(lab, tmp_path, monkeypatch):
    write_task(tmp_path / "here" / "near", "Near-v0")
    write_task(tmp_path / "site" / "installed", "Installed-v0")
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{tmp_path / 'site'}")
    monkeypatch.chdir(tmp_path / "here")
    given_to_script(lab, "installed:Installed-v0", profile="rsl_rl")
    given_to_script(lab, "near:Near-v0", run_name="a")
    (theirs := lab.logs / "rsl_rl" / "theirs").mkdir()
    (theirs / "model_1.pt").write_text("x")
    assert lab.eval("rsl_rl/theirs", task="near:Near-v0", episodes=2)["mean_return"] == 1
    monkeypatch.chdir(tmp_path)
    assert lab.eval("a", episodes=2)["mean_return"] == 1


def test_isaac_lab_logs_in_a_temporary_folder_of_the_users_own(lab, tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    (shared / "isaaclab").touch()  # Not even root can make a folder in it.
    monkeypatch.setenv("TMPDIR", str(shared))
    given_to_script(lab, TASK)
    own = shared / f"dex-isaac-{os.getuid()}"
    assert ((own / "isaaclab" / "logs").is_dir(), own.stat().st_mode & 0o777) == (True, 0o700)
