"""A legged robot stands after robot_init, and a fixed arm starts clear of the floor."""

import json

import numpy as np
import pytest
from robot_support import tool, written
from support import GRAVITY

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.config.paths import find_robot

pytestmark = pytest.mark.usefixtures("at_home")


@pytest.mark.parametrize(
    ("robot", "feet"),
    [
        ("solo12", 4),
        *(pytest.param(name, 4, marks=pytest.mark.slow) for name in ("a1", "go1", "anymal_c_simple", "b1")),
        *(pytest.param(name, 2, marks=pytest.mark.slow) for name in ("g1_29dof_rev_1_0", "talos_reduced")),
    ],
)
def test_a_legged_robot_stands_on_its_feet_alone(tmp_path, robot, feet):
    scene = load_scene(tool("init", robot, path=tmp_path / "robot.json")["path"])
    height = scene.observe().base.pos[2]
    scene.step(600)
    seen = scene.observe()
    forces = [
        reading["force"][2] for name, reading in seen.sensors.items() if scene.rig.sensors[name].kind == "contact"
    ]
    assert (np.count_nonzero(forces), seen.base.pos[2] > 0.9 * height) == (feet, True)
    assert sum(forces) == pytest.approx(seen.com.mass * GRAVITY, rel=0.02)


@pytest.mark.parametrize("robot", ["allegro_right_hand", "double_pendulum_simple"])
def test_fingers_and_pendulums_are_not_legs(tmp_path, robot):
    tool("init", robot, path=tmp_path / "robot.json")
    assert "fix_root_link" not in json.loads((tmp_path / "robot.json").read_text())


@pytest.mark.parametrize("robot", ["ur5_robot", pytest.param("ur10_robot", marks=pytest.mark.slow)])
def test_an_arm_that_would_lie_in_the_floor_stands_on_it(tmp_path, home, robot):
    for name in (robot, tool("init", robot, path=tmp_path / "init.json")["path"]):
        scene = load_scene(name)
        scene.step(60)
        assert (scene.robot.position, scene.rig.engine.contacts()) == ((0, 0, 0), [])
    scene.add_robot("second", robot, pos=[3, 0, 0])
    assert max(scene.rig.engine.overlaps().values(), default=0) == 0
    # A robot JSON that was written without a pose keeps the one that it has always had.
    stored = load_scene(written(tmp_path / "old.json", json.dumps({"usd": str(find_robot(robot, [home]))})))
    assert (any(stored.positions.values()), stored.robot.position[2] > 0.5) == (False, True)
