"""USD as it is composed, packed and written by other tools."""

import json
import math

import numpy as np
import pytest
from pxr import Sdf, UsdUtils
from robot_support import changed, cup, faults, settled, tool, written
from support import DATA, close_to

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models import decomposition
from dex_isaac_mcp.models.load import load_model

pytestmark = pytest.mark.usefixtures("at_home")

ROD, SAG = "rod_force_drive.usda", 0.019616
HEAD = '#usda 1.0\n(defaultPrim = "top"; metersPerUnit = 1; upAxis = "Z")\n'
HINGE = 'def PhysicsRevoluteJoint "hinge" (prepend apiSchemas = ["PhysicsDriveAPI:angular"])'


def with_joint(tmp_path, text):
    """The rod, hung from another joint."""
    start = (DATA / ROD).read_text().partition(HINGE)[0]
    ends = (
        "rel physics:body0 = </robot/base>; rel physics:body1 = </robot/upper>; point3f physics:localPos0 = (0, 0.1, 0)"
    )
    return written(tmp_path / "rod.usda", start + text.replace("{", "{\n" + ends + "\n", 1) + "\n}\n")


def d6(free, drives=()):
    locked = [axis for axis in ("transX", "transY", "transZ", "rotX", "rotY", "rotZ") if axis not in free]
    limits = dict.fromkeys(locked, (1, -1)) | free
    schemas = [f"PhysicsLimitAPI:{axis}" for axis in limits] + [f"PhysicsDriveAPI:{axis}" for axis in drives]
    lines = [
        f"float limit:{a}:physics:low = {low}; float limit:{a}:physics:high = {high}"
        for a, (low, high) in limits.items()
    ]
    lines += [f"float drive:{a}:physics:stiffness = 1.7453293; float drive:{a}:physics:damping = 0.1" for a in drives]
    return f'def PhysicsJoint "j" (prepend apiSchemas = {json.dumps(schemas)}) {{\n' + "\n".join(lines) + "\n}"


def test_crates_packages_payloads_and_variants(sim, tmp_path):
    Sdf.Layer.FindOrOpen(str(DATA / ROD)).Export(str(tmp_path / "rod.usdc"))
    top = written(tmp_path / "top.usda", HEAD + """def "top" (variants = {string kind = "rod"}; prepend variantSets = "kind") {
      variantSet "kind" = {
        "rod" (payload = @./rod.usdc@) {
        }
        "arm" (references = @./arm.usda@) {
        }
      }
    }""")  # fmt: skip
    written(tmp_path / "arm.usda", (DATA / "arm_instanceable.usda").read_text())
    UsdUtils.CreateNewUsdzPackage(str(top), str(tmp_path / "top.usdz"))
    for file in ("rod.usdc", "top.usda", "top.usdz"):
        sim.load(tmp_path / file)
        assert settled(sim) == close_to({"hinge": SAG})
    assert sim.load(top, variants={"kind": "arm"})["driven"] == ["shoulder", "elbow", "slide"]
    assert len(sim.inspect_joints()["dofs"]) == 3
    with pytest.raises(WorkbenchError, match="kind=arm, kind=rod"):
        sim.load(top, variants={"kind": "leg"})


def test_a_d6_joint_is_one_joint_for_each_free_axis(sim, tmp_path):
    sim.load(with_joint(tmp_path, d6({"rotY": (-45, 90)}, ["rotY"])))
    assert settled(sim) == close_to({"j": SAG})
    path = with_joint(tmp_path, d6({"transX": (0, 0.1), "rotY": (-45, 90), "rotZ": (-30, 30)}, ["rotY", "rotZ"]))
    rows = tool("check", path)["joints"]
    assert [(row["name"], row["type"]) for row in rows] == [
        ("j_transX", "prismatic"),
        ("j_rotY", "revolute"),
        ("j_rotZ", "revolute"),
    ]
    assert [row["limits"][1] for row in rows] == close_to([0.1, math.pi / 2, math.pi / 6])
    sim.load(path)
    assert settled(sim)["j_rotY"] == close_to(SAG)


def test_a_spherical_joint_hangs_in_its_cone(sim, tmp_path):
    cone = 'uniform token physics:axis = "X"; float physics:coneAngle0Limit = 50; float physics:coneAngle1Limit = 30'
    sim.load(
        with_joint(tmp_path, f'def PhysicsSphericalJoint "j" {{\n{cone}\n}}'), passive_joints=[".*"], joint_damping=0.1
    )
    assert settled(sim) == close_to({"j_rotZ": 0, "j_rotY": math.radians(30), "j_rotX": 0})


def test_gains_in_an_mjc_actuator(sim, tmp_path):
    path = with_joint(tmp_path, """def PhysicsRevoluteJoint "hinge" {
        uniform token physics:axis = "Y"; uniform double mjc:damping = 0.5
      }
      def MjcActuator "servo" {
        uniform double[] mjc:biasPrm = [0, -25, -2]; uniform token mjc:biasType = "affine"; uniform double[] mjc:gear = [2]
        uniform double mjc:forceRange:min = -7; uniform double mjc:forceRange:max = 7; rel mjc:target = </robot/hinge>
      }""")  # fmt: skip
    params = sim.load(path)["params"]
    assert ([params[gain] for gain in ("stiffness", "damping", "effort")], faults(path)) == ([100, 8, 14], {})
    assert settled(sim) == close_to({"hinge": SAG})


def test_filtered_pairs_and_collision_groups(tmp_path):
    def filtered(text):
        return set(map(frozenset, load_model(changed(tmp_path, "arm_m_zup.usda", ('    def PhysicsFixedJoint "anchor"', f'{text}\n    def PhysicsFixedJoint "anchor"'))).filtered))  # fmt: skip

    def group(name, members, more=""):
        return f'def PhysicsCollisionGroup "{name}" {{\nrel collection:colliders:includes = [{members}]\n{more}\n}}\n'

    others = "rel physics:filteredGroups = </robot/g2>"
    groups = group("g1", "</robot/base>", others) + group("g2", "</robot/fore/col0>, </robot/tip>")
    assert filtered(groups) == {frozenset(("base", "fore")), frozenset(("base", "tip"))}
    assert filtered(groups.replace(others, others + "; bool physics:invertFilteredGroups = 1")) == {
        frozenset(("base", "upper"))
    }


@pytest.mark.slow
@pytest.mark.parametrize(("approximation", "height"), [("convexHull", 0.23), ("convexDecomposition", 0.05)])
def test_a_ball_falls_into_a_cup_only_where_it_is_decomposed(sim, tmp_path, home, monkeypatch, approximation, height):
    points, faces = cup()
    path = written(tmp_path / "cup.usda", HEAD + f"""def Xform "top" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsArticulationRootAPI"]) {{
      def Mesh "cup" (prepend apiSchemas = ["PhysicsCollisionAPI", "PhysicsMeshCollisionAPI"]) {{
        point3f[] points = {list(map(tuple, points.tolist()))}
        int[] faceVertexCounts = {[3] * len(faces)}
        int[] faceVertexIndices = {np.ravel(faces).tolist()}
        uniform token physics:approximation = "{approximation}"
      }}
    }}""")  # fmt: skip
    assert sim.load(path)["num_colliders"] == 1
    sim.spawn_object(name="ball", shape="sphere", radius=0.03, pos=[0, 0, 0.24])
    sim.spawn_object(name="cup", shape="usd", usd=path, pos=[1, 0, 0], static=True)
    sim.spawn_object(name="other", shape="sphere", radius=0.03, pos=[1, 0, 0.24])
    sim.step(n=60)
    assert [sim.prop(name)["pos"][2] for name in ("ball", "other")] == pytest.approx([height] * 2, abs=0.01)
    monkeypatch.setattr(decomposition, "LAUNCH", "it must come from the cache")
    decomposition.decompose_colliders(load_model(path).links, home / ".cache" / "meshes", findings := [])
    assert findings == []
