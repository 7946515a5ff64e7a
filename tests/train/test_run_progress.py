"""`iteration` and `env_steps` in the results of the train_* tools."""

import json
import shutil

import pytest
from support import ROOT
from train_support import require_trainer

from dex_isaac_mcp.protocol import mailbox


def progress(result):
    return result.get("iteration"), result.get("env_steps")


def stored_run(trainer, profile, agent_yaml, checkpoints, **record):
    """An ended run of 10 envs in each process, whose trainer saved its configuration as Isaac Lab's scripts do."""
    trainer.finished("a", "pass")
    folder = trainer.logs / "runs" / "a"
    launch = json.loads((folder / "launch.json").read_text())
    (folder / "launch.json").write_text(json.dumps({**launch, "profile": profile, **record}))
    files = {"params/agent.yaml": agent_yaml, "params/env.yaml": "scene:\n  num_envs: 10\n"}
    for name, text in {**files, **dict.fromkeys(checkpoints, "weights")}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_real_run_and_its_resumption_each_count_from_their_own_start(new_trainer):
    require_trainer()
    trainer = new_trainer()
    overrides = ["agent.rollouts=8", "agent.hidden=4", "agent.checkpoint_every=2"]
    trainer.start("Pendulum-v1", run_name="a", num_envs=3, max_iterations=5, extra_args=overrides)
    assert progress(trainer.wait("a")) == progress(trainer.status("a")) == (5, 5 * 8 * 3)
    rows = trainer.checkpoints("a")["checkpoints"]
    assert [(row["step"], *progress(row)) for row in rows] == [(16, 2, 48), (32, 4, 96), (40, 5, 120)]

    trainer.start(resume="a", run_name="b", num_envs=2, max_iterations=2)
    (row,) = trainer.wait("b")["checkpoints"]
    assert (row["step"], *progress(row)) == (56, 2, 32)
    assert [progress(run) for run in trainer.list()["runs"]] == [(2, 32), (5, 120)]
    assert progress(trainer.call("live_status", run_name="b")) == (2, 32)


def test_a_run_of_the_first_release_has_both(new_trainer):
    trainer = new_trainer()
    shutil.copytree(ROOT / "tests" / "golden" / "home-1", trainer.home)
    status = trainer.status("steered")
    assert progress(status) == progress(status["checkpoints"][-1]) == (4, 4 * 1024 * 2)


@pytest.mark.parametrize(
    ("profile", "record", "checkpoint", "expected"),
    [
        ("rsl_rl", {}, "model_0.pt", (1, 160)),
        ("rsl_rl", {"checkpoint": "/elsewhere/model_50.pt"}, "model_59.pt", (10, 1600)),
        ("rsl_rl", {"processes": 2, "nodes": 3}, "model_9.pt", (10, 9600)),
        ("mjlab", {}, "model_9.pt", (10, 1600)),
        ("skrl", {}, "checkpoints/agent_40.pt", (2, 400)),
        ("skrl", {}, "checkpoints/best_agent.pt", (None, None)),
        ("rsl_rl", {"checkpoint": "/elsewhere/final.pt"}, "model_59.pt", (None, None)),
        ("rsl_rl", {"extra_args": ["--resume"]}, "model_59.pt", (None, None)),
        ("script", {}, "model_9.pt", (None, None)),
    ],
)
def test_a_checkpoint_has_them_only_where_its_number_tells_them(trainer, profile, record, checkpoint, expected):
    stored_run(trainer, profile, "num_steps_per_env: 16\nagent:\n  rollouts: 16\n", [checkpoint], **record)
    (row,) = trainer.checkpoints("a")["checkpoints"]
    assert progress(row) == expected


@pytest.mark.parametrize(
    ("profile", "record", "status", "expected"),
    [
        ("script", {}, None, (None, None)),
        ("script", {}, {"iteration": 7}, (7, None)),
        ("script", {}, {"iteration": 7, "env_steps": 123}, (7, 123)),
        ("rsl_rl", {"processes": 2}, {"iteration": 7}, (7, 7 * 16 * 10 * 2)),
    ],
)
def test_a_run_has_them_only_where_they_are_known(trainer, profile, record, status, expected):
    folder = stored_run(trainer, profile, "num_steps_per_env: 16\n", ["model_1.pt"], **record)
    if status:
        (folder / mailbox.FOLDER).mkdir()
        mailbox.write(folder / mailbox.FOLDER / mailbox.STATUS, status)
    assert progress(trainer.status("a")) == progress(trainer.list()["runs"][0]) == expected
