"""Real motors against closed forms, on every engine."""

import json
import math
import subprocess

import numpy as np
import pytest
from support import BIN, DT, GRAVITY, slider_urdf

ENGINES = ["sim", pytest.param("physx", marks=pytest.mark.slow), pytest.param("isaac", marks=pytest.mark.slow)]
UP = "0 0 1"


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.getfixturevalue(request.param)


def traced(sim, steps, **targets):
    """The positions and efforts of the first joint over some steps, after its target has been set."""
    sim.trace(motion="start")
    sim.set_targets(positions=targets)
    sim.step(n=steps)
    saved = np.load(sim.trace(motion="stop", name="motor.npz", plot=False)["path"])
    return saved["joint_pos"][:, 0], saved["torque"][:, 0]


@pytest.mark.parametrize(("mass", "direction"), [(2, 1), (2, -1), (0.01, 1)])
def test_the_speed_under_a_load_is_on_the_torque_speed_line(engine, mass, direction):
    """The light cart would ring if its limit came from the last step's speed."""
    actuator = {"stiffness": 1e4 * mass, "damping": 100 * mass, "stall_torque": 50, "no_load_speed": 0.2}
    engine.load_urdf(slider_urdf(mass=mass, axis=UP), actuator=actuator)
    positions, efforts = traced(engine, 60, x=0.9 * direction)
    speed = 0.2 * (direction - mass * GRAVITY / 50)
    assert np.diff(positions[-20:]) / DT == pytest.approx(speed, rel=0.02)
    assert efforts[-20:] == pytest.approx(mass * GRAVITY, rel=0.02)


def test_a_delay_shifts_the_response_by_its_steps(engine):
    paths = []
    for delay in (0, 0.05):
        engine.load_urdf(slider_urdf(), actuator={"stiffness": 800, "damping": 60})
        engine.set_params(delay=delay)
        paths.append(traced(engine, 30, x=0.1)[0])
    assert paths[1] == pytest.approx(np.append(np.zeros(6), paths[0][:-6]), abs=1e-6)


def test_backlash_is_a_dead_band_between_pushes_from_either_side(engine):
    engine.load_urdf(slider_urdf(), actuator={"stiffness": 4000, "damping": 150, "backlash": 0.02})
    rests = []
    for force in (4, -4):
        engine.apply_force(link="cart", force=[force, 0, 0], seconds=1)
        engine.step(n=100)
        state = engine.get_joint_state()
        rests.append(state["pos"][0])
        assert state["encoder_pos"][0] == pytest.approx(force / 4000, rel=0.02)
    assert rests[0] - rests[1] - 2 * 4 / 4000 == pytest.approx(0.02, rel=0.02)


def test_a_reversal_within_the_backlash_does_not_move_the_joint(sim):
    sim.load_urdf(slider_urdf(), joint_friction=4, actuator={"stiffness": 4000, "damping": 400, "backlash": 0.02})
    reached = traced(sim, 240, x=0.02)[0][-1]
    assert reached == pytest.approx(0.02 - 0.01 - 4 / 4000, rel=0.02)
    assert traced(sim, 120, x=0)[0] == pytest.approx(reached, abs=1e-5)
    assert traced(sim, 240, x=-0.01)[0][-1] == pytest.approx(4 / 4000, rel=0.05)


def test_a_controller_holds_its_effort_between_ticks(engine):
    """The expected path is the exact one of a mass under a sampled PD law."""
    engine.load_urdf(slider_urdf(), actuator={"stiffness": 60, "damping": 12, "control_hz": 10})
    positions, efforts = traced(engine, 120, x=0.1)
    position = velocity = 0.0
    for tick in range(10):
        force = 60 * (0.1 - position) - 12 * velocity
        assert efforts[12 * tick : 12 * tick + 12] == pytest.approx(force, abs=0.3)
        assert positions[12 * tick] == pytest.approx(position, abs=0.004)
        position, velocity = position + 0.1 * velocity + 0.005 * force / 2, velocity + 0.1 * force / 2


def test_an_encoder_hides_an_error_of_less_than_half_a_step(engine):
    engine.load_urdf(slider_urdf(), actuator={"stiffness": 800, "damping": 80, "encoder_step": 0.01})
    engine.set_state(positions={"x": 0.004})
    assert traced(engine, 30, x=0)[0] == pytest.approx(0.004, abs=1e-5)
    assert engine.get_joint_state()["encoder_pos"] == [0]


def test_gravity_compensation_cancels_the_weight_but_no_payload(engine):
    engine.load_urdf(slider_urdf(axis=UP), actuator={"stiffness": 800, "damping": 80, "gravity_compensation": True})
    positions, efforts = traced(engine, 60, x=0)
    assert (positions[-1], efforts[-1]) == (pytest.approx(0, abs=2e-4), pytest.approx(2 * GRAVITY, rel=0.02))
    engine.set_payload(link="cart", mass=1)
    assert traced(engine, 120, x=0)[0][-1] == pytest.approx(-GRAVITY / 800, rel=0.02)


def test_gravity_compensation_stays_within_the_effort_limit(sim):
    sim.load_urdf(slider_urdf(axis=UP, effort=10), actuator={"gravity_compensation": 1})
    positions, efforts = traced(sim, 30, x=0)
    assert efforts == pytest.approx(10)
    assert np.diff(positions, 2) / DT**2 == pytest.approx(10 / 2 - GRAVITY)


@pytest.mark.slow
def test_a_compensated_arm_rests_at_its_goal_after_a_planned_move(sim):
    sim.example("arm")
    sim.set_params(gravity_compensation=1)
    goal = {"shoulder": 0.6, "elbow": 0.7}
    assert sim.move_to(positions=goal)["arrived"]
    state = sim.get_joint_state()
    targets = dict(zip(state["driven_names"], state["driven_target"], strict=True))
    for rests in (sim.pos(), targets):
        assert {name: rests[name] for name in goal} == pytest.approx(goal, abs=2e-4)


def test_a_snapshot_keeps_the_commands_that_are_on_their_way(sim):
    sim.load_urdf(slider_urdf(), actuator={"delay": 0.1, "control_hz": 50, "stiffness": 100, "damping": 20})
    sim.set_targets(positions={"x": 0.1})
    sim.step(n=5)
    sim.snapshot(name="queued")
    first = traced(sim, 30, x=0)[0]
    sim.restore(name="queued")
    assert np.ptp(first) > 1e-3
    assert traced(sim, 30, x=0)[0] == pytest.approx(first)


def test_a_step_response_includes_the_delay_and_the_curve(sim):
    sim.load_urdf(slider_urdf(), actuator={"stiffness": 800, "damping": 80})
    (ideal,) = sim.step_response(plot=False)["joints"]
    sim.set_params(delay=0.5)
    (late,) = sim.step_response(plot=False)["joints"]
    assert late["settling_time"] == pytest.approx(ideal["settling_time"] + 0.5, abs=DT)
    sim.set_params(delay=0, stall_torque=1, no_load_speed=0.01)
    (slow,) = sim.step_response(plot=False)["joints"]
    assert (slow["peak_effort"] <= 1, slow["saturated"]) == (True, pytest.approx(0.9, abs=0.1))


@pytest.mark.parametrize(
    "motor",
    [
        {"no_load_speed": 0.1},
        {"stall_torque": 15},
        {"delay": 1.9},
        {"backlash": 0.6},
        {"control_hz": 5},
    ],
)
def test_the_range_test_names_the_motor(sim, motor):
    sim.load_urdf(slider_urdf(axis=UP, effort=200), actuator={"stiffness": 2000, "damping": 150, **motor})
    block = sim.range_test(steps=200, target=0.8)["blocked"][0]
    assert (block["cause"], block["confirmed"]) == (*motor, True)


@pytest.mark.slow
def test_a_servo_gives_its_datasheet_and_is_saved_as_numbers(sim, tmp_path):
    """ROBOTIS gives the XM430-W350 4.1 N·m, 46 rpm and 4,096 counts at 12 V."""
    sim.example("arm")
    assert "delay" not in sim.status()["params"]
    params = sim.set_params(motor={"elbow": "XM430_W350"}, stall_torque={"elbow": 3.8}, delay=0.01)["params"]
    found = [params[name]["elbow"] for name in ("effort", "stall_torque", "no_load_speed", "encoder_step")]
    assert found == pytest.approx([3.8, 3.8, 46 * math.tau / 60, math.tau / 4096], rel=1e-3)
    sim.host.call("robot_export", path=tmp_path / "arm.json")
    assert json.loads((tmp_path / "arm.json").read_text())["actuator"]["delay"] == 0.01
    assert sim.reload(robot=tmp_path / "arm.json")["params"] == params
    assert "delay" in sim.host.call("robot_export", path=tmp_path / "arm.urdf")["warnings"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"motor": "xm430"}, "xm430-w350"),
        ({"motor": "sts3215"}, "slides"),
        ({"delay": 20}, "from 0 to 2"),
        ({"control_hz": 0.002}, "not the period"),
        ({"backlash": -1}, "from 0 to 1"),
    ],
)
def test_a_wrong_motor_is_refused(sim, change, words):
    sim.load_urdf(slider_urdf())
    before = sim.everything()
    refusal = sim.refusal("set_params", stiffness=1, **change)
    assert (words in f"{refusal.message} {refusal.hint}", sim.everything()) == (True, before)


def test_a_slow_controller_keeps_the_dead_band(sim):
    actuator = {"stiffness": 200, "damping": 30, "backlash": 0.02, "control_hz": 60}
    sim.load_urdf(slider_urdf(), joint_friction=1, actuator=actuator)
    assert traced(sim, 240, x=0.008)[0] == pytest.approx(0, abs=1e-5)
    assert sim.get_joint_state()["encoder_pos"][0] == pytest.approx(0.008, rel=0.01)


def test_a_rate_that_is_set_live_begins_with_a_tick(sim):
    sim.load_urdf(slider_urdf(axis=UP), actuator={"stiffness": 20, "damping": 5, "gravity_compensation": 1})
    sim.step(n=49)
    assert "warnings" not in sim.set_params(control_hz=10)
    assert traced(sim, 20, x=0)[0] == pytest.approx(0, abs=1e-6)
    assert "makes it 0 s" in sim.set_params(delay=0.004)["warnings"][0]


@pytest.mark.slow
def test_placing_one_joint_leaves_the_others_commands_on_their_way(sim):
    sim.example("arm")
    sim.set_params(delay=0.5)
    sim.set_targets(positions={"yaw": 0.5})
    sim.step(n=20)
    sim.set_state(positions={"wrist": 0.1})
    sim.step(n=39)
    assert [sim.pos()[name] for name in ("yaw", "wrist")] == pytest.approx([0, 0.1], abs=0.01)


@pytest.mark.slow
def test_a_servo_and_a_switch_on_the_command_line(sim):
    sim.example("arm")
    words = ["sim", "set-params", "--motor", "sts3215", "--gravity-compensation", "true", "--delay", "elbow=0.025"]
    params = json.loads(subprocess.run([BIN / "dex-isaac", *words], env=sim.env, capture_output=True).stdout)["params"]
    assert (params["gravity_compensation"], params["delay"]["elbow"]) == (1, 0.025)
    assert params["stall_torque"] == pytest.approx(19.5 * 0.01 * GRAVITY, rel=1e-3)
