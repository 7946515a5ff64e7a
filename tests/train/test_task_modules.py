"""A task that a module of the user's own registers."""

import json
import os

import pytest
from lab_2_support import new_lab, write_task
from support import require
from train_support import OWN_SCRIPT, require_trainer

MODULE = """
import gymnasium
gymnasium.register("Short-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=7)
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_module_in_the_current_folder_is_trained_and_then_evaluated_from_anywhere(new_trainer, tmp_path, monkeypatch):
    require_trainer()
    trainer = new_trainer()
    (folder := tmp_path / "project").mkdir()
    (folder / "my_tasks.py").write_text(MODULE)
    assert "from the module's folder" in trainer.refusal("start", "my_tasks:Short-v0").hint
    monkeypatch.chdir(folder)
    (folder / "broken.py").write_text("1 / 0")
    assert "'broken' raised ZeroDivisionError" in trainer.refusal("start", "broken:Short-v0").message
    trainer.start("my_tasks:Short-v0", run_name="a", num_envs=2, max_iterations=1)
    assert trainer.wait("a")["state"] == "succeeded", trainer.text("a")
    monkeypatch.chdir(tmp_path)
    assert trainer.eval("a", episodes=1)["mean_length"] == 7


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_container_has_the_mounted_extensions_and_the_module_of_the_current_folder(
    new_trainer, tmp_path, monkeypatch
):
    require(image := os.environ.get("DEX_TEST_IMAGE"), "the private Docker engine of .ci/with-docker")
    lab = new_lab(new_trainer, tmp_path, monkeypatch, RUNNER="compose", TRAIN_SCRIPT=OWN_SCRIPT)
    write_task(tmp_path / "extension" / "my_tasks", "My-Task-v0")
    checkout = tmp_path / "IsaacLab"
    volumes = [f"{checkout}:{checkout}", f"{tmp_path}/extension:/workspace/extensions/mine"]
    service = {"image": image, "volumes": volumes, "environment": {"PYTHONPATH": os.environ["PYTHONPATH"]}}
    (override := tmp_path / "mine.yaml").write_text(json.dumps({"services": {"isaac-lab": service}}))
    monkeypatch.setenv("DOCKER_HOST", os.environ["DEX_TEST_DOCKER_HOST"])
    monkeypatch.setenv("COMPOSE_FILE", str(override))
    assert lab.tasks("my-task")["tasks"]["skrl"] == ["My-Task-v0"]

    (folder := tmp_path / "project").mkdir()
    (folder / "near.py").write_text("")
    monkeypatch.chdir(folder)
    lab.start("near:T", run_name="a", device="cpu", extra_args=["--do", "import near"])
    assert lab.wait("a")["state"] == "succeeded", lab.text("a")
