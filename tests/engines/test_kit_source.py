"""The Kit adapter, against the table of Isaac Lab 2.3.2."""

import ast
import json

import pytest
from lab_2_names import TABLE, check_names, origins_in
from robot_support import tool, written
from support import DATA, ROOT

ADAPTER = [ROOT / "dex_isaac_mcp/engines/isaac" / name for name in ("kit.py", "kit_panel.py", "lab.py", "backend.py")]
ATTRIBUTE_TYPES = {
    "self._robot": "isaaclab.assets.Articulation",
    "self._robot.data": "isaaclab.assets.ArticulationData",
    "self._sensor": "isaaclab.sensors.ContactSensor",
    "self._sensor.data": "isaaclab.sensors.ContactSensorData",
    "self.sim": "isaaclab.sim.SimulationContext",
}
KIT_CALLS = """CheckBox ExtractRotationQuat ExtractTranslation GetFabricHierarchyWorldMatrixAttr SimpleBoolModel Window
Xformable add_value_changed_fn attach detach get_annotator get_data is_playing play render_product"""
INHERITED = ("self.sim.is_playing", "self.sim.play")  # From Isaac Sim's class, so they are among Kit's calls.


def check(text):
    """Returns how many calls were checked."""
    tree = ast.parse(text)
    return check_names(tree, ATTRIBUTE_TYPES | origins_in(tree), INHERITED)


def calls_of(name):
    nodes = (node for path in ADAPTER for node in ast.walk(ast.parse(path.read_text())))
    return [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == name]


def test_every_name_argument_and_config_field_exists():
    assert sum(check(path.read_text()) for path in ADAPTER) >= 30


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("limits=write(joints.effort)", "limit=write(joints.effort)"),
        ("joint_viscous_friction_coeff=", "viscous_friction="),
        ("self._robot.write_data_to_sim()", "self._robot.write_to_sim()"),
        ("data.root_com_vel_w", "data.root_com_vel"),
        ("SimulationCfg(dt=", "SimulationCfg(step="),
        ("SimulationCfg(dt=", "SimulationCfg("),
        ("enable_cameras=True", "cameras=True"),
        ("import delete_prim", "import delete_prim, remove_prim"),
        ("self._robot.update(dt=self._dt)", "self._robot.update()"),
    ],
)
def test_the_check_catches_a_slip(right, wrong):
    text = ADAPTER[0].read_text()
    assert right in text
    with pytest.raises(AssertionError):
        check(text.replace(right, wrong))


@pytest.mark.parametrize("name", KIT_CALLS.split())
def test_isaac_lab_makes_the_same_kit_call(name):
    assert calls_of(name)
    assert {keyword.arg for call in calls_of(name) for keyword in call.keywords} <= set(TABLE["kit_calls"][name])


def test_the_annotator_is_detached_with_no_argument():
    """Replicator takes a product's path from it only where the product is not in a list. With none, it detaches all."""
    (detach,) = calls_of("detach")
    assert (detach.args, detach.keywords) == ([], [])


@pytest.mark.parametrize("robot", ["franka", "allegro_hand"])
def test_nvidias_assets_are_where_isaac_lab_has_them(robot):
    assert json.loads((ROOT / f"examples/robots/isaac_{robot}.json").read_text())["usd"] in TABLE["assets"]


@pytest.mark.usefixtures("at_home")
def test_the_exported_config_uses_only_fields_that_2_3_has_and_holds_the_joints_own_properties(tmp_path):
    own = {"joint_armature": {"slide": 0.5}, "joint_friction": {"elbow": 0.25}, "joint_damping": {"shoulder": 3}}
    config = {"usd": str(DATA / "arm.urdf"), "actuator": {"stiffness": {"shoulder": 4000}}, **own}
    path = tmp_path / "cfg.py"
    tool("export", written(tmp_path / "r.json", json.dumps(config)), path=path, format="isaaclab_2.3")
    assert check(path.read_text()) == 4
    used = {node.arg: node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.keyword)}
    assert {"effort_limit_sim", "velocity_limit_sim"} < set(used)
    assert ast.literal_eval(used["rot"]) == (1, 0, 0, 0)
    assert ast.literal_eval(used["stiffness"])["shoulder"] == 4000
    keys = "armature", "friction", "dynamic_friction", "viscous_friction"
    given = [{name: value for name, value in ast.literal_eval(used[key]).items() if value} for key in keys]
    assert given == [{"slide": 0.5}, {"elbow": 0.25}, {"elbow": 0.25}, {"shoulder": 3}]
