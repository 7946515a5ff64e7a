"""URDF and MJCF as we write them, read back by plain MuJoCo and by ourselves."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import DATA, real_robot

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.config.paths import named_robots
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.robot.export import export
from dex_isaac_mcp.robot.host import ExportRequest
from dex_isaac_mcp.robot.tools import Export
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings

pytestmark = pytest.mark.usefixtures("at_home")
SUFFIXES = (".urdf", ".xml")
REAL_MODELS = sorted(name for name, path in named_robots(Path("/nowhere")).items() if path.suffix == ".urdf")


def written(robot, path, **args):
    return export(ExportRequest(Export(robot=str(robot), path=str(path), **args)))


def check_in_plain_mujoco(robot, path):
    """The file has the robot's joints, limits and masses, and puts every link and frame in the same place."""
    renamed = written(robot, path).renamed
    ours = load_robot(LoadOptions(robot=str(robot), ground=False), Settings.from_env()).setup.model
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    assert {model.joint(index).name for index in range(model.njnt)} == {joint.name for joint in ours.movable}
    random = np.random.default_rng(0)
    positions = {joint.name: joint.clamp(random.uniform(-1, 1)) for joint in ours.movable}
    for joint in ours.movable:
        data.joint(joint.name).qpos = positions[joint.name]
        if joint.limited and joint.lower < joint.upper:
            assert model.joint(joint.name).range == pytest.approx([joint.lower, joint.upper])
    mujoco.mj_kinematics(model, data)
    poses = link_poses(ours, positions)
    to_spawn = poses[ours.links[0].name] @ np.linalg.inv(
        pose_of(data.body(renamed.get(base := ours.links[0].name, base)))
    )
    for link in ours.links:
        name = renamed.get(link.name, link.name)
        assert to_spawn @ pose_of(data.body(name)) == pytest.approx(poses[link.name], abs=1e-8)
        if name != "world" and link.inertial.mass:
            body, axes = model.body(name), np.zeros(9)
            mujoco.mju_quat2Mat(axes, body.iquat)
            inertia = axes.reshape(3, 3) @ np.diag(body.inertia) @ axes.reshape(3, 3).T
            assert [*body.mass, *body.ipos] == pytest.approx([link.inertial.mass, *link.inertial.centre], abs=1e-9)
            assert inertia == pytest.approx(link.inertial.inertia, abs=1e-4 * body.inertia.max())
    for name, frame in ours.frames.items():
        place = data.site(name) if path.suffix == ".xml" else data.body(name)
        assert to_spawn @ pose_of(place) == pytest.approx(poses[frame.link] @ frame.pose, abs=1e-8)


def pose_of(place):
    return np.block([[place.xmat.reshape(3, 3), place.xpos[:, None]], [0, 0, 0, 1]])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "model",
    ["arm_cm_yup.usda", "arm_degrees.xml", "gripper_mimic.urdf", "wheel_continuous.urdf", "odd/convex_parts.urdf"],
)
def test_a_small_robot_is_the_same_in_plain_mujoco(tmp_path, model, suffix):
    check_in_plain_mujoco(DATA / model, tmp_path / f"my robot{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize("robot", [name for name in REAL_MODELS if name != "ur3"])  # That file has no links.
def test_every_robot_of_example_robot_data_is_the_same_in_plain_mujoco(tmp_path, robot):
    for suffix in SUFFIXES:
        check_in_plain_mujoco(robot, tmp_path / f"{suffix[1:]}{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["mjcf_robotiq_2f85/2f85.xml", "usd_leap_hand/usd/leap_hand_right.usd", "usd_ur10/ur10_instanceable.usda"]
)
def test_real_usd_and_mjcf_robots_are_the_same_in_plain_mujoco(tmp_path, model):
    for suffix in SUFFIXES:
        check_in_plain_mujoco(real_robot(model), tmp_path / f"{suffix[1:]}{suffix}")


def test_mjcf_keeps_the_gains_the_loop_and_the_start_pose(tmp_path):
    before, after = (load_scene(robot) for robot in ("gripper", written("gripper", tmp_path / "gripper.xml").path))
    assert after.rig.gains.stiffness == pytest.approx(before.rig.gains.stiffness)
    before.set_targets({"left_drive": 0.3})
    after.set_targets({"left_drive": 0.3, "right_drive": -0.3})  # The coupling is not carried over.
    for scene in (before, after):
        scene.step(240)
    assert after.positions == pytest.approx(before.positions, abs=1e-4)
    model = mujoco.MjModel.from_xml_path(written("arm", tmp_path / "arm.xml").path)
    assert model.key("home").qpos == pytest.approx([0, -0.2, 1.1, 0.7])


def test_what_a_format_cannot_hold_is_listed(tmp_path):
    as_urdf, as_mjcf = (written("gripper", tmp_path / f"g{suffix}").warnings[0] for suffix in SUFFIXES)
    assert all(words in as_urdf for words in ("close loops", "stiffness and damping", "couplings"))
    assert ("velocity limits" in as_mjcf, "loops" in as_mjcf, "stiffness" in as_mjcf) == (True, False, False)


def test_meshes_are_not_overwritten_unasked_and_a_source_never_is(tmp_path):
    result = written(DATA / "odd/convex_parts.urdf", tmp_path / "fork.urdf")
    meshes = {file: file.read_bytes() for file in Path(result.files[0]).iterdir()}
    with pytest.raises(WorkbenchError, match="already exists"):
        written(DATA / "odd/convex_parts.urdf", tmp_path / "fork.xml")
    with pytest.raises(WorkbenchError, match="model's own files"):
        written(result.path, tmp_path / "fork.xml", overwrite=True)
    assert not (tmp_path / "fork.xml").exists()
    assert {file: file.read_bytes() for file in meshes} == meshes
