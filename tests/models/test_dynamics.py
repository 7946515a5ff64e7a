"""Our batched dynamics against MuJoCo's, on a tree with turning, sliding and fixed joints."""

import mujoco
import numpy as np
import pytest
from support import GRAVITY

from dex_isaac_mcp.engines.mujoco.build import ordinary_model
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings


@pytest.mark.parametrize("name", ["hand", "arm"])
def test_the_efforts_of_a_motion_are_those_of_mujoco(home, name):
    robot = load_robot(LoadOptions(robot=name), Settings(home, home / "s.sock"))
    model, dynamics = ordinary_model(robot.setup, robot.gains), dynamics_of(robot.setup.model)
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.qacc = np.random.default_rng(0).normal(size=(3, model.nv))
    times = 1e-4 * np.arange(-1, 2)[:, None]
    poses = dynamics.link_poses(data.qpos + data.qvel * times + data.qacc * times**2 / 2)
    ours = (
        dynamics.inertial_efforts(poses, data.qvel + data.qacc * times, 1e-4) + GRAVITY * dynamics.lifts(poses)[..., 2]
    )

    for stage in (mujoco.mj_fwdPosition, mujoco.mj_fwdVelocity):
        stage(model, data)
    inertial = np.zeros(model.nv)
    mujoco.mj_mulM(model, data, inertial, data.qacc)
    assert dynamics.mass_matrix(poses)[1] @ data.qacc == pytest.approx(inertial, rel=1e-5)
    assert ours[1] == pytest.approx(inertial + data.qfrc_bias, rel=1e-4)
