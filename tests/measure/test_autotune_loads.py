"""Gains that are tuned for a load bear it, and the verdict says which loads those are."""

import math
from pathlib import Path

import pytest
from benchmarks.loads import resting_errors, standing_error
from support import GRAVITY, real_robot, slider_urdf

pytestmark = pytest.mark.slow
TURNTABLE = (
    slider_urdf(axis="0 0 1")
    .replace("prismatic", "revolute")
    .replace("<inertial>", '<inertial><origin xyz="0.1 0 0"/>')
)


def stiffness_of(tuning):
    return {row["joint"]: row["stiffness"] for row in tuning["joints"]}


def test_a_span_of_payloads_is_borne_at_both_ends(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"))
    before = sim.everything()
    assert sim.autotune(payloads=[1], plot=False)["met"]
    assert sim.everything() == before
    tuning = sim.autotune(payloads=[0, 6], max_error=0.001, settling_time=0.3, apply=True, plot=False)
    assert 1 < stiffness_of(tuning)["x"] / (8 * GRAVITY / 0.001) < 1.25
    assert "0 to 6 kg" in tuning["verdict"]
    for mass in (0, 6):
        sim.set_payload(link="cart", mass=mass)
        (row,) = sim.step_response(plot=False)["joints"]
        assert (row["steady_error"] <= 0.001, row["settling_time"] <= 0.3, row["overshoot"] <= 0.05) == (True,) * 3


def test_compensation_leaves_only_the_payload_to_the_stiffness(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"gravity_compensation": True})
    tuning = sim.autotune(payloads=[0, 1], max_error=0.001, plot=False)
    assert 1 < stiffness_of(tuning)["x"] / (GRAVITY / 0.001) < 1.25


def test_a_vertical_axis_is_tuned_for_gravity_from_any_side_when_asked(sim):
    sim.load_urdf(TURNTABLE)
    upright, turned = (sim.autotune(gravity=way, settling_time=2, max_error=0.001) for way in ("spawned", "any"))
    least = 2 * GRAVITY * 0.1 / 0.001
    assert (stiffness_of(upright)["x"] < least / 10, "as the robot is mounted" in upright["verdict"]) == (True, True)
    assert (1 < stiffness_of(turned)["x"] / least < 1.25, "from any side" in turned["verdict"]) == (True, True)


def test_a_hand_is_turned_every_way_and_grips_without_being_asked(sim):
    urdf = sim.example("allegro_hand")["params"]["usd"]
    tuning = sim.autotune(apply=True, plot=False)
    assert (tuning["met"], tuning["grip_force"]) == (True, 2)
    assert 0.007 < resting_errors(Path(urdf), stiffness_of(tuning), any_gravity=True)[0] <= 0.01
    assert sim.grasp_test(mass=0.1, plot=False)["held"]


def test_a_tuned_robotiq_holds_100_g(sim):
    sim.load(real_robot("mjcf_robotiq_2f85/2f85.xml"))
    assert sim.autotune(apply=True, plot=False)["met"]
    assert sim.grasp_test(mass=0.1, plot=False)["held"]


def test_sliding_fingers_press_with_the_grip_force_or_say_why_not(sim):
    """One drive moves both of the Panda's fingers, so 1 cm past the object must give twice the force."""
    sim.example("franka")
    (row,) = sim.autotune(joints="panda_finger_joint1", grip_force=20, plot=False)["joints"]
    assert 1 <= row["stiffness"] * 0.01 / 40 < 1.25
    (row,) = sim.autotune(joints="panda_finger_joint1", grip_force=2000, plot=False)["joints"]
    assert (row["limit"], "cannot press with 2000 N" in row["reason"]) == ("effort", True)


def test_an_arm_keeps_its_tool_within_2_mm(sim):
    urdf = sim.example("ur5_robot")["params"]["usd"]
    tuning = sim.autotune(payloads=[0, 2], max_tip_error=0.002, tool="tool0", plot=False)
    found = resting_errors(Path(urdf), stiffness_of(tuning), tool="tool0", most_payload=2)[1]
    assert (tuning["met"], 0.001 < found <= tuning["tip_error"] <= 0.002) == (True, True)


def test_a_tool_error_that_backlash_forbids_is_not_met(sim):
    sim.load_urdf(slider_urdf(axis="0 0 1"), actuator={"backlash": 0.004})
    tuning = sim.autotune(max_tip_error=0.001, poses=1, plot=False)
    assert (tuning["met"], tuning["tip_error"] > 0.002, "No stiffness meets" in tuning["verdict"]) == (
        False,
        True,
        True,
    )


def test_a_held_prop_counts_and_stays_held(sim):
    sim.example("franka")
    empty = sim.autotune(joints="panda_joint6", plot=False)
    sim.spawn_object(name="brick", shape="cuboid", size=[0.04] * 3, pos=[0.45, 0, 0.02], mass=2, friction=1.5)
    assert sim.pick(object="brick")["held"]
    tuning = sim.autotune(apply=True, plot=False)
    assert (tuning["met"], "brick (2 kg)" in tuning["verdict"]) == (True, True)
    assert stiffness_of(tuning)["panda_joint6"] > stiffness_of(empty)["panda_joint6"] + 2 * GRAVITY * 0.15 / 0.01
    sim.step(n=240)
    assert sim.prop("brick")["pos"][2] > 0.05


@pytest.mark.parametrize("robot", ["go2", "anymal_c_simple"])
def test_a_legged_robot_stands_within_its_goal_on_both_engines(sim, physx, tmp_path, robot):
    sim.reload(robot=sim.host.call("robot_init", robot=robot, path=tmp_path / "legs.json")["path"], ground=True)
    tuning = sim.autotune(stance="stand", apply=True, plot=False)
    assert (tuning["met"], "standing still" in tuning["verdict"]) == (True, True)
    sim.host.call("robot_export", path=tmp_path / "tuned.json")
    on_mujoco = standing_error(sim.host, tmp_path / "tuned.json", "mujoco")
    assert on_mujoco == pytest.approx(max(row["standing_error"] for row in tuning["joints"]), rel=0.2)
    assert max(on_mujoco, standing_error(physx.host, tmp_path / "tuned.json", "physx")) <= 0.01


def test_a_hung_legged_robot_is_stood_too_unless_told_not_to(sim):
    sim.example("solo12")
    stood, hung = (sim.autotune(poses=1, plot=False, **more) for more in ({}, {"stance": False}))
    assert ("stance" in hung, "limbs in the air" in hung["verdict"]) == (False, True)
    assert stiffness_of(stood)["FL_KFE"] > 5 * stiffness_of(hung)["FL_KFE"]


def test_the_delay_margin_is_that_of_a_mass_under_a_pd_law(sim):
    sim.load_urdf(slider_urdf(mass=2))
    tuning = sim.autotune(poses=1, plot=False)
    k, d = (tuning["joints"][0][gain] for gain in ("stiffness", "damping"))
    crossover = math.sqrt((d**2 + math.sqrt(d**4 + 4 * 2**2 * k**2)) / (2 * 2**2))
    assert tuning["delay_margin"] == pytest.approx(math.atan(d * crossover / k) / crossover, rel=0.02)


def test_the_gains_suit_a_slow_controller(sim):
    """The ideal gains for this error have a damping of 1,500 N·s/m, which 2 kg bears only above 370 Hz."""
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"control_hz": 200})
    tuning = sim.autotune(poses=1, plot=False)
    assert (tuning["met"], tuning["joints"][0]["damping"] < 2 * 2 * 200, tuning["delay_margin"] > 0) == (True,) * 3


@pytest.mark.parametrize(
    ("motor", "goal"),
    [
        ({"no_load_speed": 0.02}, {}),
        ({"stall_torque": 10}, {}),
        ({"delay": 0.28}, {}),
        ({"backlash": 0.004}, {"max_error": 0.001}),
        ({"encoder_step": 0.004}, {"max_error": 0.001}),
        ({"control_hz": 20}, {}),
    ],
)
def test_the_motor_is_named_as_the_limit(sim, motor, goal):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1", effort=200), actuator=motor)
    (row,) = sim.autotune(settling_time=0.3, poses=1, plot=False, **goal)["joints"]
    assert (row["met"], row["limit"]) == (False, *motor)


@pytest.mark.parametrize(
    ("args", "words"),
    [({"stance": True}, "no legs"), ({"grip_force": 5}, "finger"), ({"tool": "hand"}, "unknown link")],
)
def test_a_load_that_the_robot_cannot_have_is_refused(sim, args, words):
    sim.load_urdf(slider_urdf())
    assert words in sim.refusal("autotune", **args).message


def test_payloads_on_isaac(isaac):
    isaac.load_urdf(slider_urdf(mass=2, axis="0 0 1"))
    tuning = isaac.autotune(payloads=[2], poses=1, settling_time=0.5, max_error=0.005, plot=False)
    assert (tuning["met"], 1 < stiffness_of(tuning)["x"] / (4 * GRAVITY / 0.005) < 1.5) == (True, True)


def test_the_tool_misses_its_goal_on_a_weak_joint_that_is_not_tuned(sim):
    sim.example("arm")
    sim.set_params(effort={"shoulder": 1}, stiffness={"shoulder": 1e4})
    tuning = sim.autotune(joints="wrist", max_tip_error=0.01, plot=False)
    assert (tuning["met"], "tip_error" in tuning, "every pose: shoulder" in tuning["verdict"]) == (False, False, True)


def test_a_biped_that_cannot_balance_does_not_meet_the_goal_and_its_body_is_no_tool(sim):
    sim.example("bolt")
    tuning = sim.autotune(poses=1, plot=False)
    assert (tuning["met"], "could not be stood" in tuning["verdict"]) == (False, True)
    assert "no joint moves the tool" in sim.refusal("autotune", max_tip_error=0.001).message
