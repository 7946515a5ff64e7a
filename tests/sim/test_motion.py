"""Targets, poses, gains, couplings and time."""

import math

import pytest
from support import DATA, DT, GRAVITY, eventually, slider_urdf

ARM = "arm_m_zup.usda"


def test_units_span_the_limits_and_are_clamped_with_notice(sim):
    sim.load(ARM)
    result = sim.set_targets(unit=[0, 1.5, 0.5])
    assert result == {"unit": [0, 1, 0.5], "names": ["shoulder", "elbow", "slide"], "clamped": ["elbow"]}
    assert sim.get_joint_state()["driven_target"] == pytest.approx([-math.pi / 2, 2 * math.pi / 3, 0.03])
    assert sim.set_targets(unit=[None, 0.2, None], joints={"slide": 0.1})["unit"] == [0, 0.2, 0.1]


def test_a_printed_limit_is_a_legal_position(sim):
    sim.load(ARM)
    assert sim.set_targets(positions={"shoulder": -1.570797})["unit"][0] == 0


def test_an_unlimited_joint_has_null_limits_and_takes_only_positions(sim):
    sim.load("wheel_continuous.urdf")
    state = sim.get_joint_state()
    assert (state["driven_lower"], state["driven_upper"], state["driven_unit"]) == ([None], [None], [None])
    assert "positions" in str(sim.refusal("set_targets", unit=[0.5]))
    assert sim.range_test()["skipped"] == {"spin": "it has no limits"}
    assert sim.wave(n=2400)["joints"][0]["travel"] == pytest.approx(2 * math.pi, rel=0.01)


def test_pose_blending(sim):
    sim.load(ARM, poses={"p": {"elbow": 1, ".*": 0.1, "s.*": 0.8}, "q": {"elbow": 0.2}})
    assert sim.set_pose(name="p")["unit"] == [0.8, 1, 0.8]
    assert sim.set_pose(name="q", amount=0.5, from_current=True)["unit"] == [0.8, 0.6, 0.8]
    assert sim.set_pose(name="p", amount=0.25)["unit"] == [0.2, 0.25, 0.2]
    assert list(sim.list_poses()["poses"]) == ["p", "q"]


def test_the_first_match_wins_in_the_start_pose(sim):
    sim.load(ARM, init_joint_pos={"s.*e": 0.05, ".*": 0.3, "elbow": 1})
    assert sim.pos() == {"shoulder": 0.3, "elbow": 1, "slide": 0.05}


def test_gains_by_joint(sim):
    sim.load(ARM, actuator={"stiffness": {"elbow": 1, ".*": 2, "sl.*": 3}, "damping": {".*": 7, "elbow": None}})
    params = sim.status()["params"]
    assert params["stiffness"] == {"shoulder": 2, "elbow": 1, "slide": 3}
    assert params["damping"] == {"shoulder": 7, "elbow": pytest.approx(2), "slide": 7}
    params = sim.set_params(stiffness=9, damping={"elbow": 7}, effort=None)["params"]
    assert (params["stiffness"], params["damping"], params["effort"]["elbow"]) == (9, 7, 20)


def test_a_live_stiffness_changes_the_sag(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"))
    for stiffness in (400, 4000):
        sim.set_params(stiffness=stiffness, damping=100)
        sim.step(n=600)
        assert sim.pos()["x"] == pytest.approx(-2 * GRAVITY / stiffness, rel=1e-4)


def test_a_joint_that_is_not_driven_is_held_and_a_passive_one_falls(sim):
    status = sim.load(ARM, driven_joints=["shoulder"], passive_joints=["elbow"], init_joint_pos={"slide": 0.05})
    assert (status["driven"], status["passive"]) == (["shoulder"], ["elbow"])
    sim.step(n=2400)
    pos = sim.pos()
    assert pos["shoulder"] + pos["elbow"] == pytest.approx(math.pi / 2, abs=1e-3)
    assert pos["slide"] == pytest.approx(0.05 + 0.2 * GRAVITY / 500, abs=1e-4)


def test_couplings_chain_and_change_live(sim):
    couplings = [
        {"leader": "elbow", "follower": "slide", "ratio": 0.1},
        {"leader": "shoulder", "follower": "elbow", "ratio": -0.5},
    ]
    assert sim.load(ARM, couplings=couplings, actuator={"stiffness": 1e5, "damping": 1e4})["driven"] == ["shoulder"]
    sim.set_targets(positions={"shoulder": -0.8})
    sim.step(n=360)
    assert sim.pos() == pytest.approx({"shoulder": -0.8, "elbow": 0.4, "slide": 0.04}, abs=1e-3)
    assert {"leader": "shoulder", "follower": "elbow", "ratio": -0.25} in sim.set_coupling(ratios={"elbow": -0.25})[
        "couplings"
    ]
    sim.step(n=360)
    assert sim.pos() == pytest.approx({"shoulder": -0.8, "elbow": 0.2, "slide": 0.02}, abs=1e-3)


def test_wave_statistics_match_the_frequency_response(sim):
    """With next to no mass the drive is a first-order lag, whose error at frequency w is w*tau / |1 + j*w*tau|."""
    sim.load_urdf(slider_urdf(mass=1e-3), actuator={"stiffness": 100, "damping": 5})
    sim.step(n=7)
    stats = sim.wave(n=2400)
    lag = 2 * math.pi / (2400 * DT) * 0.05
    (row,) = stats["joints"]
    assert row["mean_err"] == pytest.approx(2 / math.pi * lag / math.hypot(1, lag), rel=0.01)
    assert row["travel"] == pytest.approx(2, rel=1e-3)
    assert stats["steps"] == 2400
    assert sim.get_stats() == stats
    assert sim.get_joint_state()["driven_target"] == [0]


def test_steps_and_time_add_up(sim):
    sim.load(ARM)
    sim.step()
    assert sim.step(n=180) == {"steps": 240, "sim_time": 2}


def test_play_runs_between_calls_until_paused(sim):
    sim.load(ARM)
    assert sim.play() == {"playing": True}
    eventually(lambda: sim.status()["steps"] > 10)
    assert sim.play(playing=False) == {"playing": False}
    steps = sim.status()["steps"]
    assert sim.step(n=1)["steps"] == steps + 1


def test_inspection_reads_the_file_afresh(sim, tmp_path):
    path = tmp_path / "linkage.usda"
    path.write_text((DATA / "fourbar_loop.usda").read_text())
    sim.load(path)
    found = sim.inspect_joints()
    assert [dof["type"] for dof in found["dofs"]] == ["revolute"] * 3
    assert found["excluded"] == [
        {"path": "/robot/loop_pin", "body0": "/robot/coupler", "body1": "/robot/rocker", "axis": "Y"}
    ]
    assert found["roots"] == ["/robot"]
    path.write_text(path.read_text().replace('"drive"', '"motor"'))
    assert sim.inspect_joints()["dofs"][0]["name"] == "motor"
    assert sim.reload()["driven"] == ["motor"]
