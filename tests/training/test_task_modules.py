"""A task that a module of the user's own registers."""

import pytest
from train_support import require_trainer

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
    assert "from its folder" in trainer.refusal("start", "my_tasks:Short-v0").hint
    monkeypatch.chdir(folder)
    trainer.start("my_tasks:Short-v0", run_name="a", num_envs=2, max_iterations=1)
    assert trainer.wait("a")["state"] == "succeeded", trainer.text("a")
    monkeypatch.chdir(tmp_path)
    assert trainer.eval("a", episodes=1)["mean_length"] == 7
