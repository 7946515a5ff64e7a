"""robot_check, on the small robots and on faults that are put into them."""

import json
import math

import pytest
from robot_support import changed, faults, tool, written
from support import DATA, EXPECTED, close_to

pytestmark = pytest.mark.usefixtures("at_home")

FAULTY = {
    "arm_no_root.usda": {"no_root": ["/robot", "/robot/anchor"]},
    "arm_limits_in_radians.usda": {"limits_in_radians": ["shoulder", "elbow"]},
    "arm_zero_outside_limits.usda": {"start_outside_limits": ["elbow"]},
    "arm_package_path.urdf": {"missing_mesh": ["upper"]},
    "arm_zero_mass.urdf": {"zero_mass": ["tip"]},
    "rod_weak_effort.urdf": {"effort_low": ["hinge"]},
}
ROOT = 'prepend apiSchemas = ["PhysicsArticulationRootAPI"]'
BODY = '"PhysicsRigidBodyAPI"'


@pytest.mark.parametrize("file", EXPECTED)
def test_each_small_robot_gives_its_numbers_and_only_its_own_fault(file):
    result, expected = tool("check", DATA / file), EXPECTED[file]["expected"]
    assert (result["movable_joints"], result["total_mass_kg"]) == close_to(
        (expected["movable_joints"], expected["total_mass_kg"])
    )
    rows = {row["name"]: row for row in result["joints"]}
    for name, joint in expected["joints"].items():
        keys = ["effort", *["stiffness", "damping"] * EXPECTED[file]["gains_in_file"]]
        assert [rows[name][key] for key in keys] == close_to([joint[key] for key in keys])
        assert (rows[name]["type"], rows[name]["limits"]) == (
            joint["type"],
            joint["limits"] and close_to(joint["limits"]),
        )
    for name, inertia in expected.get("inertia_about_joint_at_zero", {}).items():
        assert rows[name]["inertia"] == close_to(inertia)
    assert {name: row["mimic"] for name, row in rows.items() if "mimic" in row} == expected.get("mimic", {})
    assert [name for name, row in rows.items() if row.get("passive")] == [
        *expected.get("passive", expected.get("mimic", []))
    ]
    for key in ("colliders", "articulation_roots", "loop_joints"):
        assert result[key] == expected.get(key, result[key])
    assert faults(DATA / file) == FAULTY.get(file, {})


def said(file, code):
    (finding,) = [each for each in tool("check", DATA / file)["findings"] if each["code"] == code]
    return f"{finding['message']} {finding['fix']}"


def test_what_each_fault_must_say():
    assert "converted" in said("arm_cm_yup.usda", "units_converted")
    assert "Isaac Lab refuses that. Apply PhysicsArticulationRootAPI to /robot or /robot/anchor" in said(
        "arm_no_root.usda", "no_root"
    )
    assert "elbow at 0.3491" in said("arm_zero_outside_limits.usda", "start_outside_limits")
    assert f"package://absent_description/meshes/upper.stl' was found. It was looked for in and above {DATA}" in said(
        "arm_package_path.urdf", "missing_mesh"
    )
    assert "tip 0.064 kg" in said("arm_zero_mass.urdf", "zero_mass")
    assert "has 1 and needs 1.962 N·m" in said("rod_weak_effort.urdf", "effort_low")
    assert "base and turret by 10.0 mm" in said("turret_overlap.usda", "jointed_overlap")
    (row,) = tool("check", DATA / "rod_acceleration_drive.usda")["joints"]
    assert (row["drive_type"], row["equivalent_force_stiffness"]) == ("acceleration", close_to(5.34667))


@pytest.mark.parametrize(
    ("file", "edits", "code", "subjects"),
    [
        ("rod_weak_effort.urdf", [('lower="-0.78539816" upper="1.5707963" effort="1"', 'lower="-45" upper="90" effort="9"')], "limits_in_degrees", ["hinge"]),
        ("rod_force_drive.usda", [("= -45;", "= -2578.31;"), ("upperLimit = 90", "upperLimit = 5156.62")], "limits_in_degrees", ["hinge"]),
        ("arm_degrees.xml", [("-90 45", "-1.57 0.785")], "limits_in_radians", ["shoulder"]),
        ("arm_degrees.xml", [("<option", '<compiler angle="radian"/><option')], "limits_in_degrees", ["shoulder", "elbow"]),
        ("rod_weak_effort.urdf", [('effort="1"', 'effort="0"')], "effort_zero", ["hinge"]),
        ("rod_force_drive.usda", [("maxForce = 50", "maxForce = 0")], "effort_zero", ["hinge"]),
        ("arm_degrees.xml", [("-100 100", "-1 1"), ('axis="1 0 0"', 'axis="0 0 1"')], "effort_low", ["slide"]),
        ("arm.urdf", [('iyy="0.013466667"', 'iyy="0.5"')], "impossible_inertia", ["upper"]),
        ("arm_degrees.xml", [("0.013466667 0.013466667", "0.5 0.013466667")], "impossible_inertia", ["upper"]),
        ("arm_degrees.xml", [('mass="0.2"', 'mass="0"')], "zero_mass", ["tip"]),
        ("arm_degrees.xml", [('mass="0.5"', 'mass="0.0005"'), ("0.00013333333 0.0038166667 0.0038166667", "4e-6 4e-6 4e-6")], "mass_ratio", ["fore", "tip"]),
        ("rod_force_drive.usda", [("stiffness = 1.7453293", "stiffness = 1e7")], "gains_too_stiff", ["hinge"]),
        ("arm_degrees.xml", [('pos="0.3 0.1 0"', 'pos="-0.2 -0.1 0"')], "overlap", ["upper", "tip"]),
        ("rod_force_drive.usda", [(BODY, BODY + ', "PhysicsArticulationRootAPI"')], "nested_roots", ["/robot", "/robot/base"]),
        ("arm_no_root.usda", [(f'"{name}" (prepend apiSchemas = [', f'"{name}" (prepend apiSchemas = ["PhysicsArticulationRootAPI", ') for name in ("base", "tip")], "extra_roots", ["/robot/base", "/robot/tip"]),
        ("arm_no_root.usda", [("    def Xform \"base\"", f'    def Scope "looks" ({ROOT}) {{\n}}\n    def Xform "base"')], "misplaced_root", ["/robot/looks"]),
        ("rod_force_drive.usda", [('def Xform "upper" (', 'def Xform "upper" (references = @gone.usd@; ')], "missing_layer", ["upper"]),
        ("rod_force_drive.usda", [("float physics:mass = 1;", "bool physics:kinematicEnabled = 1; float physics:mass = 1;")], "not_simulated", ["upper"]),
        ("rod_force_drive.usda", [("float physics:mass = 1;", "float physxRigidBody:angularDamping = 5; float physics:mass = 1;")], "not_simulated", ["upper"]),
        ("rod_force_drive.usda", [("DriveAPI:angular", "DriveAPI:linear")], "not_simulated", ["hinge"]),
        ("rod_force_drive.usda", [("localPos0 = (0, 0.1, 0)", "localPos0 = (0, 0.5, 0)")], "disjoint_frames", ["hinge"]),
        ("rod_force_drive.usda", [("localPos1 = (0, 0, 0)", "localPos1 = (0, 0, 0); quatf physics:localRot1 = (0.8, 0.6, 0, 0)")], "disjoint_frames", ["hinge"]),
        ("gripper_mimic.urdf", [("</robot>", '<gazebo><joint name="tie"/></gazebo></robot>')], "not_simulated", ["tie"]),
        ("gripper_mimic.urdf", [('ixx="8.6666667e-05" iyy="8.6666667e-05" izz="6.6666667e-06"', 'ixx="87" iyy="87" izz="7"')], "inertia_too_large", ["left"]),
        ("gripper_mimic.urdf", [('left">\n    <inertial><origin xyz="0 0 -0.05"', 'left">\n    <inertial><origin xyz="0 0 -0.5"')], "centre_outside", ["left"]),
        ("rod_force_drive.usda", [("(0.4, 0.04, 0.04)", "(400, 40, 40)")], "shape_too_large", ["upper"]),
        ("rod_weak_effort.urdf", [('lower="-0.78539816" upper="1.5707963" effort="1"', 'lower="-165.8" upper="165.8" effort="9"')], "limits_in_degrees", ["hinge"]),
        ("arm_degrees.xml", [("<option", '<option><flag limit="disable"/></option><option')], "not_simulated", []),
    ],
)  # fmt: skip
def test_a_fault_is_found_and_nothing_else(tmp_path, file, edits, code, subjects):
    assert faults(changed(tmp_path, file, *edits)) == {code: subjects}


@pytest.mark.parametrize(
    "limits", [(-0.1, 0.1), (math.radians(-5), math.radians(5)), (-4 * math.pi, 4 * math.pi), (-1e16, 1e16)]
)
def test_ordinary_limits_raise_no_alarm(tmp_path, limits):
    edit = 'lower="-1.5707963" upper="0.78539816"', 'lower="{}" upper="{}"'.format(*limits)
    assert faults(changed(tmp_path, "arm.urdf", edit)) == {}


def test_a_hinge_that_is_drawn_turned_is_whole_and_may_have_one_limit(tmp_path):
    turned = "localPos1 = (0, 0, 0)", "localPos1 = (0, 0, 0); quatf physics:localRot1 = (0.8, 0, 0.6, 0)"
    path = changed(tmp_path, "rod_force_drive.usda", turned, ("; float physics:upperLimit = 90", ""))
    (row,) = tool("check", path)["joints"]
    assert (faults(path), row["type"], row["limits"]) == ({}, "revolute", [close_to(-math.pi / 4), None])


def test_a_leader_holds_the_weight_of_its_follower_too(tmp_path):
    edits = ('effort="10"', 'effort="0.045"'), ('multiplier="-0.5" offset="0.1"', 'multiplier="-1"')
    (finding,) = [f for f in tool("check", changed(tmp_path, "gripper_mimic.urdf", *edits))["findings"] if f["code"] == "effort_low"]  # fmt: skip
    assert float(finding["message"].split()[-2]) == pytest.approx(2 * 0.1 * 9.81 * 0.05 * math.sin(1), rel=1e-3)


def test_a_robot_json_is_checked_with_its_own_gains_and_pose(tmp_path):
    def config(**keys):
        return written(tmp_path / "r.json", json.dumps({"usd": str(DATA / "rod_weak_effort.urdf"), **keys}))

    assert faults(config(actuator={"effort": 2})) == {}
    assert faults(config(actuator={"effort": 2, "stiffness": 1e6, "damping": 1})) == {"gains_too_stiff": ["hinge"]}
    assert faults(config(init_joint_pos={".*": 3}))["start_outside_limits"] == ["hinge"]


def test_a_repair_is_in_the_daemons_warnings_too(sim):
    for file in ("arm_zero_mass.urdf", "arm_limits_in_radians.usda", "arm_no_root.usda"):
        (finding,) = [each for each in tool("check", DATA / file)["findings"] if each["severity"] != "info"]
        assert f"{finding['message']} {finding['fix']}" in sim.load(file)["warnings"]
