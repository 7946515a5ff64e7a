"""Tuned gains meet their goal, are no stiffer than they need be, and say what forbids a goal."""

import math

import pytest
from support import GRAVITY, pixels, real_robot, slider_urdf

from dex_isaac_mcp.protocol import Client

GOAL = {"settling_time": 0.3, "max_overshoot": 0.05}


def meets(row, margin=1.0):
    error = abs(row["step"]) / 10
    is_quick = row["settling_time"] is not None and row["settling_time"] <= 0.3 * margin
    return is_quick and row["overshoot"] <= 0.05 * margin and row["steady_error"] <= error * margin


def gains_of(tuning):
    return {gain: {row["joint"]: row[gain] for row in tuning["joints"]} for gain in ("stiffness", "damping")}


def test_a_free_mass_gets_little_more_than_the_least_stiffness(sim):
    """No second-order system settles to 2% before 3.6 over its natural frequency."""
    sim.load_urdf(slider_urdf(mass=2))
    before = sim.everything()
    tuning = sim.autotune(**GOAL)
    assert (tuning["met"], tuning["applied"], sim.everything()) == (True, False, before)
    assert 1 < tuning["joints"][0]["stiffness"] / (2 * (3.6 / 0.3) ** 2) < 2
    assert pixels(tuning).std() > 10


@pytest.mark.parametrize(("keys", "load"), [({"axis": "0 0 1"}, 2 * GRAVITY), ({}, 7)])
def test_weight_or_friction_sets_the_stiffness(sim, keys, load):
    sim.load_urdf(slider_urdf(mass=2, **keys), joint_friction=0 if keys else load)
    (row,) = sim.autotune(**GOAL, max_error=0.001, apply=True, plot=False)["joints"]
    assert 1 < row["stiffness"] / (load / 0.001) < 1.25
    assert sim.status()["params"]["stiffness"] == row["stiffness"]
    assert meets(*sim.step_response(plot=False)["joints"])


@pytest.mark.parametrize(
    ("keys", "seconds", "limit", "least"),
    [
        ({"effort": 0.2}, 0.3, "effort", math.sqrt(2 * 0.0098 * 2 / 0.2)),
        ({"velocity": 0.02}, 0.3, "velocity", 0.0098 / 0.02),
        ({"effort": 0.2, "velocity": 0.02}, 0.3, "effort_and_velocity", 0.0098 / 0.02),
        ({}, 0.004, "time_step", 0.004),
    ],
)
def test_a_goal_that_a_limit_forbids(sim, keys, seconds, limit, least):
    sim.load_urdf(slider_urdf(mass=2, **keys))
    (row,) = sim.autotune(settling_time=seconds, poses=1, plot=False)["joints"]
    assert (row["met"], row["limit"]) == (False, limit)
    assert least <= row["best"]["settling_time"] < max(1.7 * least, 0.05)
    if keys:
        assert sim.autotune(poses=1, plot=False)["met"]


def test_a_motor_that_cannot_hold_its_load(sim):
    sim.load("rod_weak_effort.urdf")
    (row,) = sim.autotune(poses=1, plot=False)["joints"]
    assert (row["met"], row["limit"]) == (False, "effort")
    assert "cannot hold" in row["reason"]


def test_a_strong_joint_is_not_blamed_for_a_weak_neighbour(sim):
    sim.example("arm")
    sim.set_params(effort={"shoulder": 0.5, "yaw": 1e6})
    rows = {row["joint"]: row for row in sim.autotune(poses=1, plot=False)["joints"]}
    assert (rows["shoulder"]["limit"], rows["yaw"].get("limit")) == ("effort", None)


@pytest.mark.slow
def test_a_joint_that_fails_keeps_its_gains_and_the_others_are_tuned_beside_it(sim):
    sim.example("arm")
    was = sim.set_params(effort={"shoulder": 0.5})["params"]
    tuning = sim.autotune(apply=True, plot=False)
    now, rows = sim.status()["params"], {row["joint"]: row for row in tuning["joints"]}
    assert (rows["shoulder"]["met"], rows["yaw"]["met"], "keep their gains" in tuning["verdict"]) == (False, True, True)
    for gain in ("stiffness", "damping"):
        assert now[gain] == {name: row[gain] for name, row in rows.items()}
        assert now[gain]["shoulder"] == was[gain]["shoulder"]
        assert now[gain]["yaw"] != was[gain]["yaw"]
    sim.step(n=600)
    (yaw,) = sim.step_response(joints="yaw", plot=False)["joints"]
    assert yaw["settling_time"] <= tuning["goal"]["settling_time"]["yaw"]


def test_nothing_is_applied_where_every_joint_fails(sim):
    was = sim.load_urdf(slider_urdf(mass=2, velocity=0.02))["params"]
    tuning = sim.autotune(**GOAL, poses=1, apply=True, plot=False)
    assert (tuning["applied"], sim.status()["params"]) == (False, was)
    assert tuning["verdict"].endswith("No gains were changed.")


def test_a_sweep_tells_sag_from_a_joint_that_is_still_moving(sim):
    """2 kg on 200 and 400 N/m sag by 98 and 49 mm, and the step is 10 mm."""
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"stiffness": 400, "damping": 50})
    sagging = sim.sweep(param="stiffness", values=[200, 400], test="step", steps=600)
    assert sagging["best"] is None
    assert "2 of 2 rows settled" in sagging["verdict"]
    assert ("0.049" in sagging["verdict"], "steps" in sagging["verdict"]) == (True, False)
    sim.load_urdf(slider_urdf(mass=2), actuator={"stiffness": 400})
    mixed = sim.sweep(param="damping", values=[0, 50], test="step", steps=120)
    assert (mixed["best"], "1 of 2 rows did not settle" in mixed["verdict"]) == ({"damping": 50}, True)


def test_only_the_named_joints_change_and_followers_are_tuned_by_default(sim):
    sim.example("gripper")
    was = sim.status()["params"]["stiffness"]
    sim.autotune(joints=["left_drive"], poses=1, apply=True, plot=False)
    with Client(sim.socket) as client:
        assert client.call("tuned")["config"]["actuator"]["stiffness"]["right_drive"] == was
    assert [row["joint"] for row in sim.autotune(poses=1, plot=False)["joints"]] == ["left_drive", "right_drive"]


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["franka", "allegro_hand", "leap"])
def test_real_robots_from_wrong_gains_and_replayed_on_physx(sim, physx, robot):
    for each in (sim, physx):
        each.load(real_robot("usd_leap_hand/usd/leap_hand_right.usd")) if robot == "leap" else each.example(robot)
    params = sim.status()["params"]
    for factor in (0.1, 10):
        scaled = {gain: params[gain] for gain in ("stiffness", "damping")}
        sim.set_params(
            **{
                g: {n: x * factor for n, x in v.items()} if isinstance(v, dict) else v * factor
                for g, v in scaled.items()
            }
        )
        tuning = sim.autotune(**GOAL, apply=True, plot=False)
        assert tuning["met"]
        assert all(map(meets, sim.step_response(plot=False)["joints"]))
    physx.set_params(**gains_of(tuning))
    rows = physx.step_response(plot=False)["joints"]
    assert sum(meets(row, 1.25) for row in rows) >= 0.9 * len(rows)


def test_a_joint_with_no_limits_is_tuned_for_its_heaviest_pose(sim):
    """It hangs at rest at 0, and a quarter of a turn on it holds 2 kg at 0.1 m."""
    hanging = slider_urdf(axis="0 1 0").replace("prismatic", "continuous")
    sim.load_urdf(hanging.replace("<inertial>", '<inertial><origin xyz="0 0 -0.1"/>'))
    (row,) = sim.autotune(settling_time=2, max_error=0.001, plot=False)["joints"]
    assert 1 < row["stiffness"] * 0.001 / (2 * GRAVITY * 0.1) < 1.25


@pytest.mark.slow
def test_closed_fingers_do_not_keep_the_arm_from_being_tuned(sim):
    sim.example("franka")
    sim.set_pose(name="close_gripper")
    sim.step(n=60)
    assert sim.autotune(joints="panda_joint1", poses=1, plot=False)["met"]


def test_poses_that_a_follower_cannot_take_are_left_out(sim):
    follower = slider_urdf(limit=0.1).partition('<link name="base"/>')[2].replace("cart", "echo").replace('"x"', '"y"')
    sim.load_urdf(slider_urdf().replace("</robot>", follower.replace("<limit", '<mimic joint="x"/><limit')))
    assert sim.autotune(plot=False)["met"]
