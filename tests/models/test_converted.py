"""A Python that has no MuJoCo, lxml or xacro, as Kit's has none: the preflight leaves it the model."""

import os
import shutil

import pytest
from pxr import Sdf
from robot_support import changed
from support import DATA, real_robot

from dex_isaac_mcp.engines.isaac.staging import stage_robot
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.models import load
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.placement import PreflightRequest
from dex_isaac_mcp.sim.preflight import files_of

pytestmark = pytest.mark.usefixtures("at_home")


def preflight(path, monkeypatch):
    monkeypatch.chdir(path.parent)  # The preflight changes the folder, and this puts it back.
    files_of(PreflightRequest(flags=(f"--usd={path}", "--engine=isaac"), in_container=True, python=None))


def given_to_kit(path, folder):
    folder.mkdir()
    robot = load_robot(LoadOptions(usd=str(path), engine="isaac"), Settings.from_env())
    stage_robot(robot.setup, folder, is_kit=True)
    return Sdf.Layer.FindOrOpen(str(folder / "model.usdc")).ExportToString(), robot.gains, robot.setup.model.findings


@pytest.mark.parametrize(
    "file",
    ["arm_degrees.xml", "gripper_mimic.urdf", pytest.param("mjcf_robotiq_2f85/2f85.xml", marks=pytest.mark.slow)],
)
def test_kit_is_given_the_same_robot_as_with_mujoco(tmp_path, monkeypatch, file):
    path = real_robot(file) if "/" in file else DATA / file
    expected = given_to_kit(path, tmp_path / "with")
    preflight(path, monkeypatch)
    monkeypatch.setattr(load, "find_spec", lambda _: None)
    assert given_to_kit(path, tmp_path / "without") == expected


@pytest.mark.parametrize("fault", ["edited", "damaged", "never read"])
def test_a_model_that_is_not_current_is_refused(tmp_path, home, monkeypatch, fault):
    path = changed(tmp_path, "arm_degrees.xml")
    preflight(path, monkeypatch)
    if fault == "edited":
        changed(tmp_path, "arm_degrees.xml", ('kp="50"', 'kp="500"'))
    elif fault == "damaged":
        for entry in home.glob(".cache/meshes/model-*.npz"):
            os.truncate(entry, 500)
    else:
        path = shutil.copy(path, tmp_path / "other.xml")
    monkeypatch.setattr(load, "find_spec", lambda _: None)
    with pytest.raises(UnsupportedError, match="no MuJoCo"):
        given_to_kit(path, tmp_path / "without")
