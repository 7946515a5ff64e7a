"""Velocity, on robots whose names say nothing. None of this needs torch."""

import math

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import GRAVITY, require
from task_support import FOOT_RADIUS, batch, hold_still, robot_json, set_up, walker_mass, walker_urdf

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.control.rotations import matrices_of, turned_about_z
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.mirror import AXIAL, POLAR
from dex_isaac_mcp.tasks.catalogue import env_maker
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.gait import Gait
from dex_isaac_mcp.tasks.symmetry import find_symmetry
from dex_isaac_mcp.tasks.terms import ObservationTerm
from dex_isaac_mcp.tasks.terrain import LEVELS, MAX_LEVEL
from dex_isaac_mcp.tasks.velocity import velocity_task

pytestmark = pytest.mark.usefixtures("own_home")

PLAIN = "env.randomize=false"


@pytest.fixture
def walker(tmp_path):
    return robot_json(tmp_path, walker_urdf())


def test_rotations_over_envs_agree_with_scipy():
    random = np.random.default_rng(0)
    quaternions, angles = random.normal(size=(9, 4)), random.normal(size=9)
    expected = Rotation.from_quat(quaternions[:, [1, 2, 3, 0]])
    assert matrices_of(quaternions) == pytest.approx(expected.as_matrix())
    turned = Rotation.from_rotvec(np.outer(angles, [0, 0, 1])) * expected
    assert matrices_of(turned_about_z(quaternions, angles)) == pytest.approx(turned.as_matrix())


@pytest.mark.parametrize(("legs", "first"), [(4, {0, 3}), (6, {0, 3, 4})])
def test_the_feet_carry_the_weight_and_neighbours_lift_in_turn(tmp_path, legs, first):
    env = batch("Velocity", robot_json(tmp_path, walker_urdf(legs)), PLAIN, envs=2)
    assert env.scene.contact_links == tuple(f"d{leg}" for leg in range(legs))
    assert set(np.flatnonzero(env.scene.legs.phases == 0)) == first
    hold_still(env, 2)
    robot = env.robot
    assert robot.contact_forces_w[..., 2].sum(axis=1) == pytest.approx(walker_mass(legs) * GRAVITY, rel=0.02)
    assert robot.in_contact.all()
    assert robot.body_pos_w("e0")[:, 2] == pytest.approx(FOOT_RADIUS, abs=2e-3)
    assert robot.feet_height == pytest.approx(0, abs=3e-3)


def test_a_reset_forgets_how_the_last_episode_ended(walker):
    env = batch("Velocity", walker, PLAIN, "env.episode_seconds=0.1", envs=2, is_evaluating=True)
    hold_still(env, 0.1)
    assert env.time_outs.all()
    env.reset([0])
    assert not env.time_outs.any()


def test_stated_gains_and_a_stated_pose_are_kept_unless_asked(tmp_path):
    pose = {"jc.": 0.5, "jd[02]": -1.0, "jd[13]": 1.0}
    robot = robot_json(tmp_path, walker_urdf(), actuator={"stiffness": 77, "damping": 3}, init_joint_pos=pose)
    scene = set_up("Velocity", robot)[1]
    assert (set(scene.robot.gains.stiffness.values()), scene.robot.start["jd1"]) == ({77}, 1.0)
    assert scene.legs.base_height == pytest.approx(2 * 0.18 * math.cos(0.5) + FOOT_RADIUS, abs=1e-4)
    assert max(set_up("Velocity", robot, "env.keep_gains=false")[1].robot.gains.stiffness.values()) < 40
    assert scene.action_factor < 1


@pytest.mark.parametrize("terrain", ["flat", "rough"])
def test_a_mirrored_robot_with_mirrored_actions_observes_the_mirror_image(walker, terrain):
    """The physics is the judge: the second env is the first one's image, half a stride later."""
    env = batch("Velocity", walker, PLAIN, f"env.terrain={terrain}", "env.control_hz=200", envs=2)
    symmetry, _ = find_symmetry(env)
    sim, both = env.sim, np.arange(2)
    sim.reset(both)
    if env.scene.terrain:  # The first level is flat.
        sim.root_pose[:, :2] = env.scene.terrain.centres(sim.terrain_kinds, sim.terrain_levels)
    sim.root_pose[:, 2] += 0.002
    sim.root_vel[:] = [0.2, 0.1, 0, 0.3, 0.2, 0.4]
    sim.root_vel[1] *= [*POLAR, *AXIAL]
    env.command[:] = [[0.5, 0.2, 0.3], [0.5, -0.2, -0.3]]
    env.episode_length_buf[:] = 0, round(env.scene.legs.period / 2 / env.step_dt)
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (20, 12)):
        _, rewards, *_ = env.step(np.array([action, symmetry.actions.image(action)]))
    assert np.abs(env.robot.joint_vel).max() > 0.5
    assert env.privileged[1] == pytest.approx(symmetry.privileged.image(env.privileged[0]), abs=0.03)
    assert rewards[1] == pytest.approx(rewards[0], rel=0.01)


def test_symmetry_is_dropped_with_the_reason(tmp_path, walker):
    assert "differ" in find_symmetry(batch("Velocity", robot_json(tmp_path, walker_urdf(skew=0.05), "skewed")))[1]
    task = velocity_task()
    task.observations["mine"] = ObservationTerm(lambda env: env.robot.root_height)
    assert find_symmetry(batch(task, walker)) == (
        None,
        "Symmetry: none, because the mirror image of the observation 'mine' is not known.",
    )


def test_each_randomisation_reaches_the_physics(walker):
    env = batch("Velocity", walker, "event.push.interval_range_s=[99,99]", envs=32)
    models = [env.sim.batch.get_model(index) for index in range(32)]
    env.episode_length_buf[:] = 0
    hold_still(env, 1.5)
    masses = np.array([model.body_mass.sum() for model in models])
    assert env.robot.contact_forces_w[..., 2].sum(axis=1) == pytest.approx(masses * GRAVITY, rel=0.03)
    nominal = env.sim.model
    for values, low, high in (
        ([model.body_mass[1] / nominal.body_mass[1] for model in models], 0.85, 1.15),
        ([model.body_ipos[1, 1] - nominal.body_ipos[1, 1] for model in models], -0.02, 0.02),
        ([model.geom_friction[:, 0].max() for model in models], 0.35, 1.2),
        ([-model.actuator_biasprm[2, 1] / nominal.actuator_gainprm[2, 0] for model in models], 0.85, 1.15),
        ([model.actuator_delay[0] for model in models], 0, 0.015),
    ):
        assert low <= min(values) < max(values) <= high
        assert np.ptp(values) > 0.7 * (high - low)
    noise = env.observations - env.privileged[:, : env.observations.shape[1]]
    assert np.abs(noise[:, :3]).max() == pytest.approx(0.1, rel=0.1)
    assert not noise[:, 9:12].any()  # The command.

    env.set("event.push.velocity_range", [2, 2])
    env.set("event.push.interval_range_s", [0.1, 0.1])
    env.reset()
    hold_still(env, 0.1 + env.step_dt / 2 + 1e-3)
    assert np.median(env.robot.root_lin_vel_w[:, :2]) > 1


def test_without_randomisation_only_the_start_varies(walker):
    env = batch("Velocity", walker, PLAIN)
    assert env.sim.batch.expanded("body_mass") is None
    assert np.array_equal(env.observations, env.privileged[:, : env.observations.shape[1]])
    assert np.ptp(env.robot.joint_pos, axis=0).min() > 0.05


def test_the_same_seed_gives_the_same_steps_on_any_number_of_threads(walker):
    first, second = (hold_still(batch("Velocity", walker, threads=threads), 0.3)[0] for threads in (1, 2))
    assert np.array_equal(first, second)


def test_the_height_scan_and_the_feet_see_the_ground_that_mujoco_has(walker):
    env = batch("Velocity", walker, PLAIN, "env.terrain=rough", envs=6)
    env.extras[MAX_LEVEL] = LEVELS - 1
    env.reset()
    assert env.sim.terrain_levels.max() > 4
    assert env.robot.feet_height.min(axis=1) == pytest.approx(0, abs=1e-6)
    spacing = env.observer.terms[-1].spacing
    for index in range(6):
        model, data = env.sim.batch.get_model(index), env.sim.batch.get_data(index)
        mujoco.mj_forward(model, data)
        base, rotation = env.robot.root_pos_w[index], env.robot.root_rot_w[index]
        for place, (x, y) in ((0, (-3, -2)), (1, (-2, -2)), (34, (3, 2))):
            start = base + rotation @ [x * spacing, y * spacing, 0] + [0, 0, 1]
            below = mujoco.mj_rayHfield(model, data, 0, start, np.array([0, 0, -1.0])) - 1
            assert env.observations[index, place - 35] == pytest.approx(below - env.scene.legs.base_height, abs=1e-4)
    hold_still(env, 0.4)
    assert np.abs(env.robot.feet_height[env.robot.in_contact]).max() < FOOT_RADIUS


def test_the_ladder_promotes_who_follows_and_demotes_who_falls(walker):
    still = [f"command.base_velocity.{name}=[0,0]" for name in ("lin_vel_x", "lin_vel_y", "ang_vel_z")]
    env = batch("Velocity", walker, PLAIN, "env.terrain=rough", "env.episode_seconds=0.6", *still, envs=3)
    env.sim.terrain_levels[:] = 1
    env.episode_length_buf[:] = 0
    env.sim.root_pose[2, 2:] = 1, 0, 1, 0, 0  # It is upside down. The first env has the test command, and stands.
    hold_still(env, 0.6)
    assert env.sim.terrain_levels.tolist() == [1, 2, 0]


def test_the_edge_of_rough_ground_is_no_fall(walker):
    env = batch("Velocity", walker, PLAIN, "env.terrain=rough", envs=2)
    env.sim.root_pose[1, 0] = -(LEVELS * env.scene.terrain.half_width - 0.5)
    _, _, terminated, truncated, _ = hold_still(env, env.step_dt)
    assert (terminated.tolist(), truncated.tolist()) == ([False, False], [False, True])


def test_a_welded_joint_keeps_its_column(tmp_path):
    neck = """<link name="head"><inertial><mass value="0.2"/>
      <inertia ixx="1e-3" iyy="1e-3" izz="1e-3"/></inertial></link>
      <joint name="neck" type="continuous"><parent link="a"/><child link="head"/><axis xyz="0 0 1"/></joint>"""
    urdf = walker_urdf().replace("</link>", f"</link>{neck}", 1)
    config, scene = set_up("Velocity", robot_json(tmp_path, urdf), PLAIN, "event.reset_joints.position_range=[0,0]")
    envs = [env_maker(config, scene, create=create)() for create in (None, MujocoEngine)]
    assert envs[0].task.sim.model.nv == 6 + 12
    for env in envs:
        env.reset(seed=1)
        for _ in range(10):
            env.step(np.linspace(-0.5, 0.5, 12))
    assert envs[0].task.robot.joint_names[0] == "neck"
    assert envs[0].task.robot.joint_pos == pytest.approx(envs[1].task.robot.joint_pos, abs=0.1)
    assert envs[0].efforts() == pytest.approx(envs[1].efforts(), abs=3)


def test_an_observation_that_remembers_is_not_upset_by_another_envs_reset(walker):
    def time_passed(env):
        before, env.extras["time"] = env.extras.get("time", env.time), env.time
        return env.time - before

    task = velocity_task()
    task.observations["passed"] = ObservationTerm(time_passed)
    env = batch(task, walker, PLAIN, envs=3)
    env.episode_length_buf[0] = env.max_episode_length - 2
    assert hold_still(env, 2 * env.step_dt)[3].tolist() == [True, False, False]
    assert env.observations[1:, -1] == pytest.approx(env.step_dt)


def test_noise_can_be_turned_off_and_on_again(walker):
    env = batch("Velocity", walker)
    for noise in (0, 0.3):
        env.set("observation.base_lin_vel.noise", noise)
        hold_still(env, env.step_dt)
        assert np.abs(env.observations - env.privileged[:, :-9])[:, :3].max() == pytest.approx(noise, abs=0.05)


def test_an_evaluation_is_on_the_engine_and_standing_is_no_success(walker):
    env = env_maker(*set_up("Velocity", walker, "env.episode_seconds=1"))()
    episode = run_episode(env, lambda _: np.zeros(12), seed=0)
    assert (episode["success"], episode["fell"], episode["length"], episode["footfalls"]) == (0, 0, 50, 0)
    assert episode["velocity_error"] == pytest.approx(0.8, abs=0.05)
    assert episode["reward/alive"] == pytest.approx(2.5 * 1)
    env.task.set("env.success_distance", 0)
    assert run_episode(env, lambda _: np.zeros(12), seed=0)["success"] == 1
    fallen = run_episode(env, lambda _: np.tile([0, 4, 0], 4), seed=0)
    assert (fallen["success"], fallen["fell"], fallen["terminated"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ((0, 0.5, 0.5, 0), {"single_support": 1, "flight": 0, "alternation": 1}),  # A trot.
        ((0, 0, 0, 0), {"single_support": 0, "flight": 0.5}),  # A pronk.
        ((0, 0.5, 0.5, 0, 0, 0.5), {"single_support": 1, "alternation": 1}),  # A tripod gait.
    ],
)
def test_gaits_of_more_feet(phases, expected):
    gait = Gait(0.02, len(phases))
    for step in range(200):
        cycle = (step / 20 + np.array(phases) + 1e-9) % 1
        gait.record_step((cycle < 0.5).tolist(), np.abs(cycle - 0.5).tolist())
    measures = gait.measures()
    assert {name: measures[name] for name in expected} == pytest.approx(expected)
    assert (measures["duty"], measures["least_duty"]) == (0.5, 0.5)
    assert measures["alternation"] < 0.1 or "alternation" in expected


@pytest.mark.parametrize(("robot", "words"), [("arm", "no legs were found on arm"), ("hand", "no legs")])
def test_a_robot_without_legs_is_refused(robot, words):
    with pytest.raises(WorkbenchError, match=words):
        set_up("Velocity", robot)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "feet"), [("a1", 4), ("laikago", 4), ("hyq_no_sensors", 4), ("b1", 4), ("bolt", 2), ("talos_reduced", 2)]
)
def test_robots_that_it_was_not_tuned_on(robot, feet):
    require(has_robot_data(), "the 'robots' extra")
    env = batch("Velocity", robot, PLAIN, "event.reset_joints.position_range=[0,0]", envs=2)
    assert len(env.scene.contact_links) == feet
    assert env.robot.feet_height == pytest.approx(0, abs=5e-3)
    assert find_symmetry(env)[0]
    env.episode_length_buf[:] = 0
    hold_still(env, 0.2)
    assert env.robot.in_contact.all()
