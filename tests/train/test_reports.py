"""Plots, comparisons, and evaluations by a user's script."""

import json
import math
import os

import numpy as np
import pytest
from support import pixels
from train_support import write_events

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.train.host.runs.episodes import read_episodes, summarise

REWARD = "Train/mean_reward"
PARAMS = """\
log_dir: {name}
sim: {{gravity: !!python/tuple [0.0, 0.0, -9.81], dt: {dt}}}
cfg: !!python/object/apply:os.system ['touch {marker}']
rewards: {{alive: {{weight: {weight}}}}}
"""


@pytest.mark.slow
def test_a_plot_draws_each_tag_and_marks_nan(trainer):
    rising = [(step, step) for step in range(100)]
    write_events(
        trainer.logs / "x" / "y", {REWARD: rising, "Loss/$\\bad{$": [*rising[:50], (50, math.nan)], "z": rising}
    )
    result = trainer.plot("x/y", tags=["reward", "loss*"])
    assert [(c["tag"], c["final"], c["max"], c["trend"]) for c in result["curves"]] == [
        (REWARD, 94.5, 99, "rising"),
        ("Loss/$\\bad{$", None, 49, "rising"),
    ]
    assert "became NaN at step 50" in result["warnings"][0]
    is_red = (pixels(result)[..., :3] == (255, 0, 0)).all(axis=2)
    left, right = np.array_split(is_red, 2, axis=1)
    assert (left.any(), right.any()) == (False, True)


@pytest.mark.slow
def test_a_comparison_names_what_differs_and_is_not_fooled_by_noise(trainer, tmp_path):
    noise = np.random.default_rng(0).normal(size=200)
    for name, rise, weight, dt in (("e/flat", 0, 1, "1"), ("e/learns", 5, 2.5, "1.0")):
        write_events(trainer.logs / name, {REWARD: list(enumerate(noise + np.linspace(0, rise, 200)))})
        (params := trainer.logs / name / "params").mkdir()
        (params / "env.yaml").write_text(PARAMS.format(name=name, weight=weight, dt=dt, marker=tmp_path / "ran"))
    (params / "agent.yaml").write_text("a: [")
    result = trainer.compare(["e/flat", "e/learns"])
    assert [curve["trend"] for curve in result["curves"]] == ["flat", "rising"]
    assert result["differences"] == [{"key": "env.rewards.alive.weight", "values": ["1", "2.5"]}]
    assert ["was not compared" in result["warnings"][0], "not ranked" in result["verdict"]] == [True, True]
    (params / "env.yaml").unlink()
    assert "highest first: e/learns" in trainer.compare(["e/flat", "e/learns"])["verdict"]
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def scoring(trainer, tmp_path):
    """A run from elsewhere, and a function that makes its evaluation script out of statements."""
    (folder := trainer.logs / "e" / "t").mkdir(parents=True)
    for step in (5, 20):
        (folder / f"model_{step}.pt").write_text(str(step))

    def script(statements):
        (tmp_path / "score.py").write_text(
            f"import os, sys, time\nf = dict(zip(sys.argv[1::2], sys.argv[2::2]))\n{statements}"
        )
        trainer.settings["EVAL_SCRIPT"] = tmp_path / "score.py"

    return script


def test_an_evaluation_outlasts_its_call_and_is_not_run_twice(trainer, scoring, tmp_path):
    scoring(
        f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.02)\n"
        """open(f['--out'], 'w').write('{"return": %s, "length": 1}' % open(f['--checkpoint']).read())"""
    )
    first = trainer.eval("e/t", episodes=1, timeout=0)
    assert first["state"] == "running"
    (tmp_path / "go").touch()
    (trainer.logs / "e/t/model_30.pt").write_text("30")
    os.utime(trainer.logs / "e/t/model_30.pt", (1, 1))  # A copy does not keep the order of times.
    result = trainer.eval("e/t", episodes=1)
    assert "newer model_30.pt" in result["warnings"][0]
    assert (result["job_dir"], result["mean_return"], "success_rate" in result) == (first["job_dir"], 20, False)
    assert trainer.eval("e/t", episodes=1)["mean_return"] == 30
    assert trainer.eval("e/t", episodes=1, checkpoint="5")["mean_return"] == 5
    assert "model_20.pt" in trainer.refusal("eval", "e/t", checkpoint="model_21.pt").hint
    assert [run["run_name"] for run in trainer.list()["runs"]] == ["e/t"]


@pytest.mark.slow
def test_an_evaluation_that_fails_or_is_stopped_gives_no_score(trainer, scoring):
    scoring("""open(f['--out'], 'w', 1).write('{"return": 1}\\n'); 1 / 0""")
    assert "ZeroDivisionError" in trainer.refusal("eval", "e/t").message
    scoring("pass")
    assert "wrote no episodes.jsonl" in trainer.refusal("eval", "e/t").message
    scoring("time.sleep(600)")
    stopped = trainer.eval("e/t", timeout=0)
    assert trainer.stop("e/t")["stopped"]
    assert trainer.eval("e/t", timeout=0)["job_dir"] != stopped["job_dir"]
    assert trainer.stop("e/t")["stopped"]


ROWS = [{"return": 1, "length": 10, "success": True}, {"return": 3, "length": 30, "success": False}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "raw",
    [
        LINES.encode(),
        (LINES + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(ROWS, indent=2).encode(),
        LINES.replace("return", "Total_Reward").replace("success", "is_success").encode(),
    ],
)
def test_episodes_as_people_write_them(tmp_path, raw):
    (tmp_path / "out").write_bytes(raw)
    metrics, warnings = summarise(read_episodes(tmp_path / "out"), 2)
    assert ({key: each.mean for key, each in metrics.items()}, warnings) == (
        {"return": 2, "length": 20, "success": 0.5},
        [],
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "no episode"), (LINES[:-9], "episode 2"), ('{"a": "b"}', "a is not"), ("3", "not a JSON object")],
)
def test_bad_episodes(tmp_path, text, words):
    (tmp_path / "out").write_text(text)
    with pytest.raises(BadFileError, match=words):
        read_episodes(tmp_path / "out")


def test_missing_and_non_finite_episodes_are_said():
    metrics, warnings = summarise([{"return": math.nan, "success": 1}, {"return": 1}], 3)
    assert metrics["return"].mean is None
    assert [warning.split()[:3] for warning in warnings] == [
        ["3", "episodes", "were"],
        ["return", "is", "NaN"],
        ["success", "is", "only"],
        ["No", "episode", "has"],
    ]
