"""Moves on small robots: their paths and timing, and what they say when they fall short."""

import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from motion_support import HEIGHT, PLANAR_GAINS, columns, load_gantry, planar_tip, planar_urdf
from support import DT, GRAVITY, slider_urdf

from dex_isaac_mcp.errors import DependencyMissingError, WorkbenchError
from dex_isaac_mcp.planning.sampling import OmplSpace
from dex_isaac_mcp.planning.timing import MotionLimits, time_path

POST = {"name": "post", "shape": "cylinder", "radius": 0.04, "height": 0.2, "pos": [0.6, 0, HEIGHT], "static": True}


def load(sim):
    sim.load_urdf(planar_urdf(), actuator=PLANAR_GAINS, init_joint_pos={"shoulder": -0.8, "elbow": 0.2})


def tip_path(result):
    table = columns(result)
    return planar_tip(table["pos_shoulder"], table["pos_elbow"])


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 6), st.sampled_from([0, 9.0]))
def test_any_path_is_timed_within_the_limits(seed, points, seconds):
    random = np.random.default_rng(seed)
    path = random.uniform(-1, 1, (points, 3)) * random.choice([1e-3, 1])
    limits = MotionLimits(random.uniform(0.5, 3, 3), random.uniform(1, 20, 3))
    samples = time_path(path, limits, DT, seconds)
    at_rest = np.pad(samples, ((2, 2), (0, 0)), "edge")
    assert samples[[0, -1]] == pytest.approx(path[[0, -1]])
    assert (np.abs(np.diff(at_rest, axis=0)) / DT <= limits.speed * 1.0001).all()
    assert (np.abs(np.diff(at_rest, 2, axis=0)) / DT**2 <= limits.acceleration * 1.0001).all()
    assert (len(samples) - 1) * DT >= seconds - DT


def test_a_straight_move_takes_the_time_of_a_trapezoid():
    samples = time_path(np.array([[0.0], [3]]), MotionLimits(np.array([1.5]), np.array([2.0])), DT)
    assert (len(samples) - 1) * DT == pytest.approx(3 / 1.5 + 1.5 / 2 + 0.1, abs=0.03)  # 0.1 s is the smoothing.


def test_a_planned_move_goes_around_a_post_within_the_limits_and_repeats(sim):
    tables = []
    for _ in range(2):
        load(sim)
        sim.spawn_object(**POST)
        result = sim.move_to(positions={"shoulder": 0.8}, acceleration=3)
        tables.append(columns(result))
    assert (result["arrived"], result["touched"], result["reason"]) == (True, [], None)
    assert sim.pos() == pytest.approx({"shoulder": 0.8, "elbow": 0.2}, abs=1e-3)
    assert np.linalg.norm(tip_path(result) - POST["pos"], axis=1).min() > 0.04
    table = tables[0]
    assert np.abs(table["pos_elbow"]).max() > 0.8  # Any straighter, and the tip would reach past the post's near side.
    for name, limit in (("shoulder", 1), ("elbow", 1.5)):
        assert np.abs(table[f"vel_{name}"]).max() <= limit
        assert np.abs(np.diff(table[f"target_vel_{name}"])).max() / DT <= 3.001
    assert table["time"][-1] + DT == pytest.approx(result["seconds"])
    assert set(table["trajectory_format_version"]) == {1}
    assert tables[1]["pos_elbow"] == pytest.approx(table["pos_elbow"])


def test_a_line_is_straight_and_takes_the_time_that_is_given(sim):
    load(sim)
    start, goal = planar_tip(-0.8, 0.2), np.array([0.3, 0.3, HEIGHT])
    result = sim.move_to(link="tip", pos=goal, path="line", seconds=4)
    assert result["arrived"]
    off_the_line = np.cross(tip_path(result) - start, (goal - start) / np.linalg.norm(goal - start))
    assert np.abs(off_the_line).max() < 2e-3
    assert np.flatnonzero(columns(result)["target_vel_shoulder"])[-1] * DT == pytest.approx(4, abs=0.03)


def test_too_little_time_is_stretched_to_the_speed_limit(sim):
    load(sim)
    result = sim.move_to(positions={"shoulder": 1.2}, seconds=0.5)
    assert result["arrived"]
    assert "no less than 2." in result["verdict"]  # 2 rad at 1 rad/s.


def test_a_line_through_the_base_is_refused_although_its_end_can_be_reached(sim):
    load(sim)
    result = sim.move_to(link="tip", pos=planar_tip(-0.8, 0.2) * [-1, -1, 1], path="line")
    assert (result["arrived"], result["cause"], result["trajectory"]) == (False, "limit", None)
    assert "elbow is at its limit" in result["reason"]


def test_a_move_that_avoids_nothing_stops_at_the_contact_and_rests(sim):
    load(sim)
    sim.spawn_object(**POST)
    result = sim.move_to(positions={"shoulder": 0.8}, path="joint")
    assert (result["arrived"], result["cause"], result["touched"]) == (False, "contact", ["post"])
    assert "fore ran into post" in result["reason"]
    sim.step(n=120)
    assert -0.25 < sim.pos()["shoulder"] < -0.1
    assert not sim.get_contacts()["contacts"]
    assert sim.move_to(positions={"shoulder": 0.8})["arrived"]


def test_a_contact_from_the_start_stops_a_move_that_presses_harder(sim):
    load_gantry(sim)
    sim.set_targets(positions={"z": -0.33})  # The fingertips reach the floor at -0.33.
    sim.step(n=120)
    assert sim.move_to(positions={"z": -0.36}, path="joint")["touched"] == ["the floor"]
    assert (
        sum(contact["force"][2] for contact in sim.get_contacts()["contacts"]) < 45
    )  # At the goal, it would be 600 N.


def test_a_fall_into_the_floor_is_blamed_on_the_effort_limit(sim):
    load_gantry(sim)
    sim.set_params(effort={"z": 15})  # It carries 2.1 kg.
    result = sim.move_to(positions={"x": 0.5, "z": 0}, seconds=3)
    assert (result["cause"], result["touched"]) == ("gains", ["the floor"])
    assert "z was at its effort limit" in result["reason"]


def test_something_that_falls_into_a_planned_path_stops_the_move(sim):
    load(sim)
    sim.spawn_object(name="ledge", size=[0.3, 0.3, 0.02], pos=[0.6, 0.3, HEIGHT - 0.05], static=True)
    sim.spawn_object(name="crate", size=[0.15] * 3, pos=[0.6, 0.3, 0.8], mass=5)
    result = sim.move_to(positions={"shoulder": 1.2})
    assert (result["arrived"], result["touched"]) == (False, ["crate"])


@pytest.mark.slow
def test_a_goal_in_collision_or_behind_a_wall_moves_nothing(sim):
    sim.load_urdf(
        slider_urdf().replace(
            "</inertial>", '</inertial><collision><geometry><sphere radius="0.1"/></geometry></collision>'
        )
    )
    sim.spawn_object(name="wall", size=[0.1, 1, 1], pos=[0.5, 0, 0], static=True)
    before = sim.everything()
    inside = sim.move_to(positions={"x": 0.4})
    assert (inside["cause"], inside["pos_error"]) == ("collision", 0.4)
    assert "cart and wall overlap by 50 mm" in inside["reason"]
    assert sim.move_to(positions={"x": 0.9})["cause"] == "no_path"
    assert sim.everything() == before


def test_sag_is_measured_and_blamed_on_the_gains(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"stiffness": 400, "damping": 60})
    result = sim.move_to(link="cart", pos=[0, 0, 0.5])
    assert (result["arrived"], result["cause"]) == (False, "gains")
    assert result["pos_error"] == pytest.approx(2 * GRAVITY / 400, rel=0.02)
    assert "gains are the cause" in result["verdict"]
    assert "5.9 times their stiffness" in result["verdict"]  # 49 mm over 10 mm, and a fifth more.
    sim.set_params(stiffness=400 * 5.9, damping=150)
    assert sim.move_to(link="cart", pos=[0, 0, 0.5])["arrived"]
    sim.set_params(effort=15)
    assert "effort limit of 15 N" in sim.move_to(link="cart", pos=[0, 0, 0.5])["reason"]


def test_an_arm_that_swings_through_its_goal_has_not_arrived(sim):
    sim.load_urdf(slider_urdf(mass=2), actuator={"stiffness": 20, "damping": 0.001})
    for seconds in np.linspace(1, 1.6, 4):  # In one of these, it is passing the goal when it is measured.
        sim.reset(settle=0)
        result = sim.move_to(positions={"x": 0.3}, seconds=seconds, tolerance=0.05, rot_tolerance=0.5)
        assert np.abs(columns(result)["pos_x"][-120:] - 0.3).max() > 0.1
        assert (result["cause"], "has not come to rest" in result["reason"]) == ("gains", True)


def test_a_move_that_would_take_hours_is_refused(sim):
    load(sim)
    sim.set_params(velocity=1e-5)
    assert sim.refusal("move_to", positions={"shoulder": 0}).code == "limit"


def test_another_robot_is_an_obstacle_and_holds_still(sim):
    load(sim)
    sim.add_robot(name="other", robot=str(sim.folder / "robot.json"), pos=[1.3, 0, 0], rot=[0, 0, 0, 1])
    sim.set_state(positions={"other/.*": 0})
    assert sim.move_to(positions={"shoulder": 0.8})["arrived"]
    assert sim.pos()["other/elbow"] == pytest.approx(0, abs=1e-6)
    assert sim.move_to(positions={"shoulder": -0.8}, path="joint")["touched"] == ["other/fore"]


@pytest.mark.slow
def test_a_cancelled_move_stops_where_it_is(sim):
    load(sim)
    cancel = threading.Event()

    def cancel_once_under_way(report):
        if report.done > 1200:  # So slow a move takes many steps to show in the positions.
            cancel.set()

    with pytest.raises(WorkbenchError) as caught:
        goal = {"positions": {"shoulder": 2.5}, "seconds": 600}
        sim.host.request("sim_move_to", goal, on_progress=cancel_once_under_way, cancel=cancel)
    assert caught.value.code == "cancelled"
    stopped = sim.pos()["shoulder"]
    sim.step(n=240)
    state = sim.get_joint_state()
    assert -0.8 < stopped < 2
    assert state["pos"] == pytest.approx(state["driven_target"], abs=1e-5)
    assert state["pos"][0] == pytest.approx(stopped, abs=1e-3)


def test_a_move_is_filmed(sim):
    load_gantry(sim)
    sim.record_start(every=12, width=64, height=48)
    result = sim.move_to(pos=[0.3, 0, 0.3])
    assert sim.record_stop(hold_last=0, fps=10)["seconds"] == pytest.approx(result["seconds"], abs=0.15)


def test_without_ompl_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ompl", None)
    with pytest.raises(DependencyMissingError, match="'motion' extra"):
        OmplSpace(None, np.zeros(1), np.ones(1), 0)
