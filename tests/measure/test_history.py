"""Snapshots and traces."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import DT, GRAVITY, slider_urdf


def test_what_follows_a_restore_is_what_followed_the_snapshot(sim):
    sim.example("hand")
    sim.spawn_object(name="ball", shape="sphere", pos=[0.04, 0, 0.3])
    sim.set_pose(name="fist")
    sim.step(n=20)
    sim.snapshot(name="mid")
    sim.step(n=60)
    expected = sim.everything()
    sim.reset()
    sim.set_params(stiffness=9)
    sim.spawn_object(name="other", pos=[1, 0, 1])
    assert sim.restore(name="mid")["steps"] == 20
    sim.step(n=60)
    assert sim.everything() == expected
    assert "Did you mean 'mid'" in str(sim.refusal("restore", name="mdi"))
    sim.example("hand")
    assert sim.refusal("restore", name="mid").code == "not_found"


def test_a_restore_recovers_from_a_divergence(sim):
    sim.load_urdf(slider_urdf(limit=100))
    sim.snapshot()
    sim.set_params(stiffness=1e12, damping=0, effort=1e15, velocity=1e9)
    sim.set_targets(unit=[1])
    assert sim.refusal("step").code == sim.refusal("snapshot").code == "diverged"
    sim.restore()
    assert sim.step()["steps"] == 60


def test_a_trace_obeys_newtons_law_and_is_the_same_in_both_formats(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1", effort=30))
    before = sim.everything()
    saved = np.load(sim.trace(motion="random", seconds=2, name="t.npz", plot=False)["path"])
    assert sim.everything() == before
    assert (saved["version"], saved["dt"], saved["joint_pos"].shape) == (1, DT, (240, 1))
    acceleration = np.diff(saved["joint_vel"][:, 0], prepend=0) / DT
    assert saved["torque"][:, 0] == pytest.approx(2 * (acceleration + GRAVITY), abs=1e-3)
    assert saved["torque"].max() == 30
    with open(sim.trace(motion="random", seconds=2, name="t", plot=False)["path"]) as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    assert [float(row["pos_x"]) for row in rows] == pytest.approx(saved["joint_pos"][:, 0], abs=1e-9)


def test_a_csv_trace_has_its_version_in_a_last_column_that_moves_no_other(sim):
    sim.load_urdf(slider_urdf())
    path = Path(sim.trace(motion="chirp", seconds=1, plot=False)["path"])
    titles = ["time", "pos_x", "vel_x", "target_x", "effort_x", "trace_format_version"]
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (list(rows[0]), {row["trace_format_version"] for row in rows}) == (titles, {"1"})
    named = np.genfromtxt(path, delimiter=",", names=True)
    assert list(named.dtype.names) == titles
    assert np.loadtxt(path, delimiter=",", skiprows=1)[:, 1].tolist() == named["pos_x"].tolist()


def test_an_open_trace_keeps_the_calls_but_not_the_trials(sim):
    sim.load_urdf(slider_urdf())
    assert sim.refusal("trace", motion="stop").code == "wrong_state"
    sim.trace(motion="start")
    sim.step(n=10)
    sim.range_test()
    sim.set_targets(positions={"x": 0.5})
    sim.step(n=20)
    assert "csv or .npz" in str(sim.refusal("trace", motion="stop", name="a.txt"))
    result = sim.trace(motion="stop", name="calls.npz")
    assert np.load(result["path"])["joint_target"][:, 0].tolist() == [0] * 10 + [0.5] * 20
    assert sim.refusal("trace", seconds=100_000).code == "limit"
