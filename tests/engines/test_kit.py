"""What Kit is given, and what is refused before it starts.

Expected values follow PhysX's USD schemas: angles are in degrees, and so is a viscous friction's speed.
"""

import json
import math
import sys

import numpy as np
import pytest
from pxr import Usd, UsdPhysics
from robot_support import changed, faults, tool, written
from support import DATA
from test_staging import for_kit

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.engines.isaac.engine import IsaacEngine
from dex_isaac_mcp.engines.isaac.kit import KitLab, kit_step
from dex_isaac_mcp.engines.isaac.lab import JointOrder
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.usd.stage import schemas
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings

pytestmark = pytest.mark.usefixtures("at_home")

DEGREE = math.pi / 180
OWN = {
    "joint_armature": {"shoulder": 0.5, "slide": 0.3},
    "joint_friction": {"shoulder": 0.2, "slide": 1.5},
    "joint_damping": {"shoulder": 4, "slide": 7},
}
AXIS_KEYS = ("armature", "staticFrictionEffort", "dynamicFrictionEffort", "viscousFrictionCoefficient")
SHOULDER = 'def PhysicsRevoluteJoint "shoulder" (prepend apiSchemas = ["PhysicsDriveAPI:angular"]) {'
NESTED = """#usda 1.0
(
    defaultPrim = "robot"; metersPerUnit = 1; upAxis = "Z"
)
def Xform "robot" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) {
    def Sphere "base" (prepend apiSchemas = BODY) {
        double radius = 0.1
        def Xform "mount" {
            def Sphere "upper" (prepend apiSchemas = BODY) {
                double radius = 0.1; double3 xformOp:translate = (0, 0, 0.5)
                uniform token[] xformOpOrder = [RESET"xformOp:translate"]
                def Sphere "fore" (prepend apiSchemas = BODY) {
                    double radius = 0.1; double3 xformOp:translate = (0, 0, FORE)
                    uniform token[] xformOpOrder = [RESET"xformOp:translate"]
                }
            }
        }
    }
    def PhysicsRevoluteJoint "shoulder" {
        rel physics:body0 = </robot/base>; rel physics:body1 = </robot/base/mount/upper>
        point3f physics:localPos0 = (0, 0, 0.5)
    }
    def PhysicsRevoluteJoint "elbow" {
        rel physics:body0 = </robot/base/mount/upper>; rel physics:body1 = </robot/base/mount/upper/fore>
        point3f physics:localPos0 = (0, 0, 0.5)
    }
}
""".replace("BODY", '["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]')


def joint_named(stage, name):
    return next(prim for prim in stage.Traverse() if prim.GetName() == name and prim.IsA(UsdPhysics.Joint))


def axis_values(stage, name, axis, keys=AXIS_KEYS):
    prim = joint_named(stage, name)
    assert f"PhysxJointAxisAPI:{axis}" in schemas(prim)
    return [prim.GetAttribute(f"physxJointAxis:{axis}:{key}").Get() for key in keys]


def with_shoulder(tmp_path, schema, attributes):
    return changed(tmp_path, "arm_m_zup.usda", (SHOULDER, f'{SHOULDER[:-4]}, "{schema}"]) {{\n{attributes}'))


@pytest.mark.parametrize("resets", [False, True])
def test_nested_bodies_are_laid_side_by_side_and_placed(tmp_path, resets):
    text = NESTED.replace("RESET", '"!resetXformStack!", ' if resets else "").replace("FORE", "1" if resets else "0.5")
    path = written(tmp_path / "nested.usda", text)
    staged, _, found = for_kit(tmp_path, path, spawn_pos=[1, 2, 3])
    assert "nested" in staged.copied_because
    assert len({body.primPath.GetParentPath() for body in found["RigidBody"]}) == 1
    places = {body.primPath.name: list(body.position) for body in found["RigidBody"]}
    assert places == {"base": [1, 2, 3], "upper": [1, 2, 3.5], "fore": [1, 2, 4]}
    assert faults(path).get("nested_bodies") == (None if resets else ["upper", "fore"])
    assert ("nested in another" in str(tool("export", path, path=tmp_path / "layer.usda"))) != resets


@pytest.mark.parametrize("file", ["arm_m_zup.usda", "arm.urdf", "arm_cm_yup.usda"])
def test_the_staged_usd_has_the_joints_own_armature_friction_and_damping(tmp_path, file):
    stage = for_kit(tmp_path, file, **OWN)[1]
    assert axis_values(stage, "shoulder", "angular") == pytest.approx([0.5, 0.2, 0.2, 4 * DEGREE])
    assert axis_values(stage, "slide", "linear") == pytest.approx([0.3, 1.5, 1.5, 7])


def test_a_friction_of_0_overrides_the_files(tmp_path):
    names = "staticFrictionEffort", "dynamicFrictionEffort"
    lines = "\n".join(f"float physxJointAxis:angular:{name} = 2" for name in names)
    stage = for_kit(tmp_path, with_shoulder(tmp_path, "PhysxJointAxisAPI:angular", lines), joint_friction=0)[1]
    assert axis_values(stage, "shoulder", "angular", names) == [0, 0]


def test_kit_is_told_each_joints_own_properties_with_no_added_armature(tmp_path, monkeypatch):
    """Kit may not be run here. Its articulation only notes what is written to it, and has the joints backwards."""
    written_values = {}

    class Articulation:
        def __getattr__(self, _):
            return lambda **values: written_values.update(values)

    def build(lab, world, _):
        lab._robot, lab._order = Articulation(), JointOrder(world, 0, list(world.robots[0].joints)[::-1], "cpu")

    monkeypatch.setattr(KitLab, "__init__", lambda lab: setattr(lab, "device", "cpu"))
    monkeypatch.setattr(KitLab, "build", build)
    monkeypatch.setattr("dex_isaac_mcp.engines.isaac.lab.to_row", lambda values, _: np.asarray(values).tolist())
    config = {"usd": str(DATA / "arm_m_zup.usda"), "actuator": {"damping": 1e4}, **OWN}
    robot = written(tmp_path / "r.json", json.dumps(config))
    loaded = load_robot(LoadOptions(robot=str(robot)), Settings(tmp_path, tmp_path), find_file)
    engine = IsaacEngine(KitLab(), loaded.setup, tmp_path)
    engine.set_gains(loaded.gains)
    assert written_values["armature"] == [0.3, 0, 0.5]
    assert written_values["joint_friction_coeff"] == written_values["joint_dynamic_friction_coeff"] == [1.5, 0, 0.2]
    assert (written_values["joint_viscous_friction_coeff"], engine.warnings) == ([7, 0, 4], [])


def test_newtons_mimic_becomes_physxs(tmp_path):
    lines = "rel newton:mimicJoint = </robot/elbow>; float newton:mimicCoef0 = 10; float newton:mimicCoef1 = -0.5"
    path = with_shoulder(tmp_path, "NewtonMimicAPI", lines)
    staged, stage, _ = for_kit(tmp_path, path)
    follower = joint_named(stage, "shoulder")
    assert (staged.copied_because, "PhysxMimicJointAPI:rotX" in schemas(follower)) == ("", True)
    (leader,) = follower.GetRelationship("physxMimicJoint:rotX:referenceJoint").GetTargets()
    gearing, offset = (follower.GetAttribute(f"physxMimicJoint:rotX:{key}").Get() for key in ("gearing", "offset"))
    assert leader == joint_named(stage, "elbow").GetPath()
    for angle in (0, 40):  # PhysX holds this sum at 0.
        assert (10 - 0.5 * angle) + gearing * angle + offset == pytest.approx(0, abs=1e-4)
    assert "foreign_mimic" in [finding["code"] for finding in tool("check", path)["findings"]]


def test_a_files_own_physx_mimic_is_not_doubled(tmp_path):
    lines = "rel physxMimicJoint:rotZ:referenceJoint = </robot/elbow>; float physxMimicJoint:rotZ:gearing = 2"
    stage = for_kit(tmp_path, with_shoulder(tmp_path, "PhysxMimicJointAPI:rotZ", lines))[1]
    assert [name for name in schemas(joint_named(stage, "shoulder")) if "Mimic" in name] == ["PhysxMimicJointAPI:rotZ"]


@pytest.mark.parametrize(("file", "metres"), [("arm.urdf", 1), ("arm_m_zup.usda", 1), ("arm_cm_yup.usda", 0.01)])
def test_an_exported_usd_gives_physx_all_of_it_in_the_axis_api(tmp_path, file, metres):
    config = {"usd": str(DATA / file), "actuator": {"velocity": 3}, **OWN}
    result = tool("export", written(tmp_path / "r.json", json.dumps(config)), path=tmp_path / "out.usda")
    assert "not carried" not in str(result.get("warnings"))
    stage, keys = Usd.Stage.Open(result["path"]), (*AXIS_KEYS, "maxJointVelocity")
    turning = [value / metres**2 for value in (0.5, 0.2, 0.2, 4 * DEGREE)]
    assert axis_values(stage, "shoulder", "angular", keys) == pytest.approx([*turning, 3 / DEGREE])
    assert axis_values(stage, "slide", "linear", keys) == pytest.approx(
        [0.3, 1.5 / metres, 1.5 / metres, 7, 3 / metres]
    )
    shoulder, _, slide = load_model(tmp_path / "out.usda").movable
    assert [(j.armature, j.friction, j.damping) for j in (shoulder, slide)] == [
        pytest.approx((0.5, 0.2, 4), rel=1e-5),
        pytest.approx((0.3, 1.5, 7), rel=1e-5),
    ]


def test_a_layer_sets_the_speed_limit_where_physx_reads_it(tmp_path):
    path = with_shoulder(tmp_path, "PhysxJointAxisAPI:angular", "float physxJointAxis:angular:maxJointVelocity = 10")
    config = written(tmp_path / "r.json", json.dumps({"usd": str(path), "actuator": {"velocity": math.pi}}))
    stage = Usd.Stage.Open(tool("export", config, path=tmp_path / "out.usda")["path"])
    assert axis_values(stage, "shoulder", "angular", ["maxJointVelocity"]) == pytest.approx([180])


def test_a_layer_overrides_what_the_file_gives_other_engines(tmp_path):
    path = with_shoulder(tmp_path, "MjcJointAPI", "double mjc:frictionloss = 9; float newton:damping = 9")
    config = {"usd": str(path), "joint_friction": 0, "joint_damping": {"shoulder": 2}}
    tool("export", written(tmp_path / "r.json", json.dumps(config)), path=tmp_path / "out.usda")
    shoulder = load_model(tmp_path / "out.usda").movable[0]
    assert (shoulder.friction, shoulder.damping) == pytest.approx((0, 2), rel=1e-5)


def test_every_whole_rate_survives_kits_truncation():
    assert [rate for rate in range(10, 100_001) if int(1.0 / kit_step(1 / rate)) != rate] == []
    assert int(1.0 / kit_step(0.008333333)) == 120


@pytest.mark.slow
def test_a_step_that_kit_cannot_take_is_refused_before_anything_starts(new_sim, tmp_path):
    """No Docker can be reached, and this Python's Isaac Lab is an empty folder: a start would fail in another way."""
    (tmp_path / "isaaclab").mkdir()
    python = written(tmp_path / "python", f"#!/bin/sh\nPYTHONPATH='{tmp_path}' exec '{sys.executable}' \"$@\"\n")
    python.chmod(0o755)

    def refusal(**settings):
        sim = new_sim(accept_eula=True, **settings)
        return sim.refusal("up", usd=DATA / "arm.urdf", engine="isaac", extra_args=["--dt", "0.003"])

    for error in (refusal(), refusal(python=str(python))):
        assert (error.code, error.hint) == ("bad_argument", "Give --dt 1/333.")
    (tmp_path / "isaaclab_newton").mkdir()
    assert refusal(python=str(python)).code == "start_failed"  # Newton takes any step.
