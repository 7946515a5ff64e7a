"""The batch under the engine contract: what it shares with the daemon's engine, and how far it is from it."""

import math

import numpy as np
import pytest
from support import DT, GRAVITY, slider_urdf
from task_support import robot_json

from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.simulation.batch import BatchSimulation
from dex_isaac_mcp.tasks.simulation.engine import EngineSimulation

MASS = 2.0
UP = "0 0 1"


@pytest.fixture
def both(tmp_path, home):
    """Gives a robot on the batch, and on the engine."""

    def made(urdf=None, robot=None, **keys):
        robot = robot or robot_json(tmp_path, urdf or slider_urdf(MASS), spawn_pos=[0, 0, 2], **keys)
        loaded = load_robot(LoadOptions(robot=str(robot)), Settings(home, home / "none"))
        scene = TaskScene(loaded, loaded.setup, {}, body=Tip(loaded.setup.model.links[-1].name, np.zeros(3)))
        sensors = loaded.setup.model.sensors
        on_batch = BatchSimulation(scene, 2, DT, loaded.roles.driven, sensors=sensors, threads=1)
        return on_batch, EngineSimulation(scene, sensors=sensors)

    return made


def response(sim, target, steps):
    """The joints' positions after each step towards the start pose plus `target`."""
    targets = np.tile(sim.scene.setup.start + target, (sim.num_envs, 1))
    rows = []
    for _ in range(steps):
        assert not sim.step(targets, 1).any()
        rows.append(sim.joint_pos[0].copy())
    return np.array(rows)


@pytest.mark.parametrize(("stiffness", "damping"), [(2000, 130), (2000, 5), (1e7, 0)])
def test_below_the_effort_limit_the_two_drives_are_one(both, stiffness, damping):
    """Both are the implicit Euler step of m a = k (target - x) - d v, however stiff that is."""
    position = speed = 0.0
    expected = []
    for _ in range(60):
        speed = (MASS * speed + DT * stiffness * (0.05 - position)) / (MASS + DT * damping + DT**2 * stiffness)
        expected.append(position := position + DT * speed)
    for sim in both(actuator={"stiffness": stiffness, "damping": damping}):
        assert response(sim, 0.05, 60)[:, 0] == pytest.approx(expected, abs=1e-6)


def test_at_the_effort_limit_the_batch_speeds_up_as_if_the_joint_were_heavier(both):
    on_batch, on_engine = both(actuator={"stiffness": 2000, "damping": 130, "effort": 1})
    for sim, mass in ((on_engine, MASS), (on_batch, MASS + DT * (130 + DT * 2000))):
        response(sim, 0.9, 30)
        assert sim.joint_vel[0, 0] == pytest.approx(30 * DT / mass, rel=1e-3)
        assert sim.efforts()[0, 0] == pytest.approx(1)


def test_the_batch_has_no_speed_limit(both):
    on_batch, on_engine = both(actuator={"stiffness": 2000, "damping": 130, "velocity": 0.2})
    assert np.diff(response(on_engine, 0.5, 20)[:, 0]).max() / DT == pytest.approx(0.2, rel=0.01)
    assert np.diff(response(on_batch, 0.5, 20)[:, 0]).max() / DT > 2


def test_a_load_sags_by_weight_over_stiffness_unless_that_is_compensated(both):
    for share in (0, 0.5, 1):
        gains = {"stiffness": 2000, "damping": 130, "gravity_compensation": share}
        for sim in both(slider_urdf(MASS, UP), actuator=gains):
            assert response(sim, 0, 90)[-1, 0] == pytest.approx(-(1 - share) * MASS * GRAVITY / 2000, abs=1e-5)
            assert sim.efforts()[0, 0] == pytest.approx(MASS * GRAVITY, rel=1e-3)


def test_a_load_that_is_too_heavy_rests_on_the_limit(both):
    for sim in both(slider_urdf(MASS, UP, limit=0.2), actuator={"stiffness": 2000, "damping": 130, "effort": 10}):
        assert response(sim, 0, 200)[-1, 0] == pytest.approx(-0.2, abs=1e-3)


def test_a_delay_shifts_the_response_by_whole_steps(both):
    gains = {"stiffness": 2000, "damping": 130}
    prompt = response(both(actuator=gains)[1], 0.05, 30)[:, 0]
    for sim in both(actuator={**gains, "delay": 3 * DT}):
        assert response(sim, 0.05, 33)[:, 0] == pytest.approx([0, 0, 0, *prompt], abs=1e-6)


def test_a_motor_lifts_a_load_at_the_speed_of_its_torque_speed_line(both):
    gains = {"stiffness": 2000, "damping": 130, "stall_torque": 60, "no_load_speed": 0.5}
    for sim in both(slider_urdf(MASS, UP), actuator=gains):
        response(sim, 0.9, 60)
        assert sim.joint_vel[0, 0] == pytest.approx(0.5 * (1 - MASS * GRAVITY / 60), rel=1e-3)


def test_an_encoder_reads_in_whole_counts(both):
    for sim in both(actuator={"encoder_step": 0.01}):
        assert sim.encoder_readings(np.full((sim.num_envs, 1), 0.026))[0] == pytest.approx([0.03])


def test_sensors_read_what_statics_and_geometry_say(both):
    half = math.sqrt(0.5)
    sensors = [
        {"name": "imu", "kind": "imu", "link": "cart", "rot": [half, half, 0, 0]},
        {"name": "load", "kind": "wrench", "link": "cart", "pos": [0.1, 0, 0]},
        {"name": "rays", "kind": "rays", "link": "cart", "directions": [[0, 0, -1], [1, 0, -1], [0, 0, 1]]},
    ]
    for sim in both(actuator={"stiffness": 2000, "damping": 130}, sensors=sensors):
        response(sim, 0, 5)
        assert sim.sensor("imu")["acc"][0] == pytest.approx([0, GRAVITY, 0], abs=1e-6)
        assert sim.sensor("load")["force"][0] == pytest.approx([0, 0, -MASS * GRAVITY], abs=1e-6)
        assert sim.sensor("load")["torque"][0] == pytest.approx([0, -0.1 * MASS * GRAVITY, 0], abs=1e-6)
        assert sim.sensor("rays")["distances"][0] == pytest.approx([2, 2 * math.sqrt(2), np.inf])


@pytest.mark.parametrize("robot", ["arm", "hand", "gripper"])
def test_small_steps_of_whole_robots_agree(both, robot):
    on_batch, on_engine = both(robot=robot)
    roles = on_batch.scene.robot.roles
    step = np.array([0.01 * (joint.upper - joint.lower) * (joint.name in roles.driven) for joint in roles.joints])
    gap = np.abs(response(on_batch, step, 60) - response(on_engine, step, 60))
    assert gap.max() < 0.1 * step.max()
    name = on_batch.scene.body.link
    assert on_batch.body_pose(name)[0][0] == pytest.approx(on_engine.body_pose(name)[0][0], abs=1e-3)


def test_an_env_that_diverges_is_reported_and_stays_where_it_was(both):
    sim, _ = both(actuator={"stiffness": 2000, "damping": 130})
    for speed in (np.nan, 1e6):
        response(sim, 0.05, 5)
        before = sim.joint_pos[1, 0]
        sim.joint_vel[1] = speed
        assert sim.step(np.full((2, 1), 0.05), 2).tolist() == [False, True]
        assert (sim.joint_pos[0, 0] > before, sim.joint_pos[1, 0]) == (True, before)
        sim.reset(np.arange(2))
