"""robot_attach, and the named frames and sensors that exports keep."""

import json
import math

import numpy as np
import pytest
from robot_support import tool, written
from support import DATA, GRAVITY, slider_urdf

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.load import load_model

pytestmark = pytest.mark.usefixtures("at_home")

SITED = """<mujoco><worldbody><body name="post"><geom size=".05"/><body name="head" pos="0 0 .3">
  <joint name="pan" axis="0 0 1" range="-90 90"/><geom size=".05" pos=".1 0 0"/>
  <site name="nose" pos=".2 0 .1" euler="0 90 0"/><site name="head"/><camera name="eye" pos=".2 0 0" fovy="60"/>
  </body></body></worldbody><sensor><gyro name="unit" site="nose"/></sensor></mujoco>"""


def attach(tmp_path, robot, link, other, name="both.json", **args):
    return tool("attach", robot, link=link, other=str(other), path=tmp_path / name, **args)


def test_an_arm_carries_the_weight_of_what_is_attached(tmp_path):
    written(tmp_path / "lift.urdf", slider_urdf(mass=2, axis="0 0 1"))
    lift = {"usd": "lift.urdf", "actuator": {"stiffness": 4000, "damping": 400}, "spawn_pos": [0, 0, 2]}
    result = attach(tmp_path, written(tmp_path / "lift.json", json.dumps(lift)), "cart", DATA / "arm_cm_yup.usda")
    assert result["added_mass_kg"] == pytest.approx(3.7)
    scene = load_scene(result["path"])
    scene.step(480)
    assert scene.positions["x"] == pytest.approx(-5.7 * GRAVITY / 4000, rel=1e-3)


def test_a_part_keeps_its_gains_poses_couplings_and_loops_under_a_prefix(tmp_path):
    result = attach(tmp_path, "arm", "tool", "gripper", pos=(0, 0, 0.08), prefix="g_")
    alone, both = load_scene("gripper"), load_scene(result["path"])
    assert {"ready", "g_open", "g_closed"} <= set(result["poses"])
    for joint in alone.rig.roles.driven:
        assert both.rig.gains.stiffness[f"g_{joint}"] == pytest.approx(alone.rig.gains.stiffness[joint])
        assert both.rig.gains.velocity[f"g_{joint}"] == 3
    both.set_targets({"g_left_drive": 0.3})
    both.step(240)
    reached = [both.positions[f"g_{name}"] for name in ("left_drive", "left_rocker_pin", "right_drive")]
    assert reached == pytest.approx([0.3, 0.3, -0.3], abs=0.02)
    assert not [each for each in tool("check", result["path"])["findings"] if each["severity"] == "error"]


def test_clashing_names_get_a_prefix_and_more_can_be_attached(tmp_path):
    sited = written(tmp_path / "sited.xml", SITED)
    first = attach(tmp_path, sited, "nose", sited, pos=(0, 0, 0.1))
    second = attach(tmp_path, first["path"], "sited_nose", sited, "three.json", rot=(0, 0, 0, 1))
    assert second["driven"] == ["pan", "sited_pan", "sited2_pan"]
    seen = load_scene(second["path"], ground=False).observe("sited_nose")
    # The first site is at (0.2, 0, 0.4) with its z along x. The second is 0.5 along that z and 0.2 along its x, down.
    assert seen.links["sited_nose"].pos == pytest.approx([0.7, 0, 0.2])
    assert set(seen.sensors) == {f"{prefix}{name}" for prefix in ("", "sited_", "sited2_") for name in ("unit", "eye")}


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({"link": "toll"}, "Did you mean 'tool'"),
        ({"rot": (0, 0, 0, 0)}, "not a valid quaternion"),
        ({"other": "arm", "prefix": ""}, "would have the same name"),
        ({"other": "absent.urdf"}, "absent.urdf"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, args, text):
    with pytest.raises(WorkbenchError, match=text):
        attach(tmp_path, "arm", **{"link": "tool", "other": "gripper", **args})
    assert list(tmp_path.iterdir()) == []


def test_an_export_keeps_frames_sensors_and_the_mass(tmp_path):
    source = written(tmp_path / "sited.xml", SITED)
    exported = tool("export", source, path=tmp_path / "sited.usda")["path"]
    before, after = load_scene(source), load_scene(exported)
    assert {"nose", "head", "head_site"} <= {link.name for link in load_model(tmp_path / "sited.usda").links}
    for scene in (before, after):
        scene.set_state({"pan": math.pi / 2}, {"pan": 1})
    old, new = before.observe("nose"), after.observe("nose")
    assert new.links["nose"].pos == pytest.approx([0, 0.2, 0.4], abs=1e-6)
    assert new.sensors["unit"]["gyro"] == pytest.approx([-1, 0, 0], abs=1e-6)
    assert np.hstack(new.com) == pytest.approx(np.hstack(old.com), abs=1e-6)
    assert after.robot.inertias == pytest.approx(before.robot.inertias, rel=1e-5)
    pictures = [scene.capture_depth("eye", 8, 6) for scene in (before, after)]
    assert pictures[1].pose == pytest.approx(pictures[0].pose, abs=1e-6)
    assert pictures[1].intrinsics == pytest.approx(pictures[0].intrinsics, rel=1e-5)


def test_a_camera_with_no_fov_is_exported_with_the_one_that_it_had(tmp_path):
    config = {"usd": str(DATA / "arm.urdf"), "sensors": [{"name": "eye", "kind": "camera", "link": "tip"}]}
    exported = tool("export", written(tmp_path / "r.json", json.dumps(config)), path=tmp_path / "r.usda")["path"]
    assert load_scene(exported).capture_depth("eye", 8, 6).intrinsics[1, 1] == pytest.approx(3 / math.tan(1 / 2))


def test_an_arm_whose_new_tool_would_be_in_the_floor_is_lifted_and_not_raised(sim, tmp_path):
    result = attach(tmp_path, "xarm7", "link_eef", "gripper", pos=(0, 0, 0.02), prefix="g_")
    status = sim.reload(robot=result["path"], ground=True)
    assert (status["spawn_pos"], sim.get_contacts()["contacts"]) == ([0, 0, 0], [])
    assert any("would start in the floor" in note for note in result["notes"])
    assert "g_left_drive" in [joint["name"] for joint in sim.inspect_joints()["dofs"]]


def test_an_added_robot_is_exported_with_its_own_gains(sim, tmp_path):
    sim.example("arm")
    sim.add_robot(name="g", robot="gripper", pos=[2, 0, 0])
    sim.set_params(stiffness={"g/left_drive": 77})
    sim.set_coupling(ratios={"g/right_drive": -0.5})
    sim.set_payload(link="g/left_jaw", mass=0.1)
    saved = load_scene(sim.host.call("robot_export", added="g", path=tmp_path / "g.json")["path"])
    assert (saved.rig.gains.stiffness["left_drive"], saved.rig.ratio("right_drive")) == (77, -0.5)
    assert [(payload.link, payload.mass) for payload in saved.payloads] == [("left_jaw", 0.1)]
