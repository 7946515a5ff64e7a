"""USD, URDF and mesh files into the neutral model."""

import math

import numpy as np
import pytest
import trimesh
from support import DATA, EXPECTED

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import read_config
from dex_isaac_mcp.models.kinematics import joint_inertias, link_poses
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.shapes import Geom, cone, solid_inertial
from dex_isaac_mcp.models.transforms import from_quaternion, to_quaternion


def edited(tmp_path, file, *replacements):
    text = (DATA / file).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / file).write_text(text)
    return load_model(tmp_path / file)


def with_mesh(tmp_path, reference, scale="1 1 1"):
    geometry = f'<geometry><mesh filename="{reference}" scale="{scale}"/></geometry>'
    path = tmp_path / "pack" / "urdf" / "r.urdf"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        '<robot name="r"><material name="green"><color rgba="0 1 0 1"/></material><link name="a">'
        f'<visual>{geometry}<material name="green"/></visual><collision>{geometry}</collision></link></robot>'
    )
    return load_model(path, tmp_path / "cache")


@pytest.mark.parametrize("file", [file for file in EXPECTED if file != "arm_zero_mass.urdf"])
def test_joints_and_masses_are_read_in_si(file):
    model, expected = load_model(DATA / file), EXPECTED[file]["expected"]
    assert sum(link.inertial.mass for link in model.links) == pytest.approx(expected["total_mass_kg"])
    assert [joint.name for joint in model.movable] == list(expected["joints"])
    for joint, known in zip(model.movable, expected["joints"].values(), strict=True):
        assert [joint.lower, joint.upper] == pytest.approx(known["limits"] or [-math.inf, math.inf], abs=1e-5)
        assert (joint.drive.effort or 0) == pytest.approx(known["effort"])
        if EXPECTED[file]["gains_in_file"]:
            gains = joint.drive.stiffness or 0, joint.drive.damping or 0
            assert gains == pytest.approx((known["stiffness"], known["damping"]))
    if inertias := expected.get("inertia_about_joint_at_zero"):
        assert joint_inertias(model, {}) == pytest.approx(inertias, rel=1e-4)


def test_a_substituted_mass_is_disclosed_and_a_massless_frame_is_not():
    (warning,) = load_model(DATA / "arm_zero_mass.urdf").warnings
    assert "tip 0.064 kg" in warning  # a 4 cm cube of water
    assert "tool0" not in warning


def test_a_missing_mesh_is_named():
    (warning,) = load_model(DATA / "arm_package_path.urdf").warnings
    assert "package://absent_description/meshes/upper.stl" in warning


def test_exchanged_bodies_mirror_the_coordinate(tmp_path):
    mirrored = edited(
        tmp_path,
        "arm_m_zup.usda",
        (
            "body0 = </robot/upper>; rel physics:body1 = </robot/fore>",
            "body1 = </robot/upper>; rel physics:body0 = </robot/fore>",
        ),
        (
            "localPos0 = (0.4, 0.1, 0); point3f physics:localPos1",
            "localPos1 = (0.4, 0.1, 0); point3f physics:localPos0",
        ),
    )
    tip = link_poses(mirrored, {"elbow": 0.5})["tip"][:3, 3]
    assert tip == pytest.approx([0.4 + 0.3 * math.cos(0.5), 0.2, 1 + 0.3 * math.sin(0.5)], abs=1e-6)


def test_a_physx_mimic_joint_has_the_opposite_sign_and_an_offset_in_degrees(tmp_path):
    model = edited(
        tmp_path,
        "arm_m_zup.usda",
        (
            '"elbow" (prepend apiSchemas = ["PhysicsDriveAPI:angular"]) {',
            '"elbow" (prepend apiSchemas = ["PhysxMimicJointAPI:rotY"]) {\n'
            "rel physxMimicJoint:rotY:referenceJoint = </robot/shoulder>\n"
            "float physxMimicJoint:rotY:gearing = 0.5\nfloat physxMimicJoint:rotY:offset = -5.729578",
        ),
    )
    mimic = model.movable[1].mimic
    assert (mimic.leader, mimic.multiplier, mimic.offset) == ("shoulder", -0.5, pytest.approx(0.1))


def test_a_collision_api_on_an_xform_covers_the_shapes_below_and_mass_comes_from_density(tmp_path):
    (tmp_path / "r.usda").write_text(
        """#usda 1.0
        (metersPerUnit = 1; upAxis = "Z")
        def Xform "body" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) {
            float physics:density = 500
            def Xform "collisions" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {
                uniform token purpose = "guide"
                def Sphere "a" { double radius = 0.1; }
                def Cube "b" { double size = 0.2; }
            }
            def Cube "skin" { color3f[] primvars:displayColor = [(1, 0, 0)]; }
        }"""
    )
    (link,) = load_model(tmp_path / "r.usda").links
    assert [geom.kind for geom in link.colliders] == ["sphere", "box"]
    assert [geom.color for geom in link.visuals] == [(1, 0, 0)]
    assert link.inertial.mass == pytest.approx(500 * (4 / 3 * math.pi * 0.1**3 + 0.2**3))


def test_a_colliders_own_mass_is_shared_among_its_shapes(tmp_path):
    (tmp_path / "r.usda").write_text(
        """#usda 1.0
        (metersPerUnit = 1; upAxis = "Z")
        def Xform "body" (prepend apiSchemas = ["PhysicsRigidBodyAPI"]) {
            def Xform "pair" (prepend apiSchemas = ["PhysicsCollisionAPI", "PhysicsMassAPI"]) {
                float physics:mass = 9
                def Cube "big" {
                    def Sphere "only_drawn" {}
                }
                def Cube "small" {
                    double size = 1; double3 xformOp:translate = (9, 0, 0)
                    uniform token[] xformOpOrder = ["xformOp:translate"]
                }
            }
        }"""
    )
    (link,) = load_model(tmp_path / "r.usda").links
    assert (len(link.colliders), link.inertial.mass, link.inertial.centre[0]) == pytest.approx((2, 9, 1))


def test_another_packages_mesh_is_not_taken_for_a_missing_one(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "package.xml").write_text("<package><name>pack</name></package>")
    trimesh.creation.box().export(tmp_path / "pack" / "base.stl")
    assert "package://hand/base.stl" in with_mesh(tmp_path, "package://hand/base.stl").warnings[0]


@pytest.mark.parametrize("suffix", ["stl", "obj", "dae", "glb"])
@pytest.mark.parametrize(
    "reference", ["package://pack/meshes/Box.{}", "package://renamed/meshes/Box.{}", "..\\meshes\\BOX.{}"]
)
def test_meshes_are_found_scaled_and_cached(tmp_path, suffix, reference):
    (tmp_path / "pack" / "meshes").mkdir(parents=True)
    for edge in (1, 1, 3):  # parsed, from the cache, and parsed again because it changed
        trimesh.creation.box((edge, 2, 4)).export(tmp_path / "pack" / "meshes" / f"Box.{suffix}")
        model = with_mesh(tmp_path, reference.format(suffix), "0.1 -0.1 0.1")
        assert model.warnings == ()
        assert np.ptp(model.links[0].colliders[0].mesh.vertices, axis=0) == pytest.approx([edge / 10, 0.2, 0.4])
    assert suffix != "stl" or model.links[0].visuals[0].color == (0, 1, 0)


def test_a_meshs_own_colour_and_unit_are_used(tmp_path):
    (tmp_path / "m.mtl").write_text("newmtl red\nKd 1 0 0\n")
    (tmp_path / "m.obj").write_text("mtllib m.mtl\nusemtl red\nv 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\n")
    assert with_mesh(tmp_path, tmp_path / "m.obj").links[0].visuals[0].color == (1, 0, 0)
    dae = trimesh.creation.box((100, 100, 100)).export(file_type="dae").decode()
    (tmp_path / "m.dae").write_text(dae.replace("</asset>", '<unit name="millimeter" meter="0.001"/></asset>', 1))
    assert with_mesh(tmp_path, tmp_path / "m.dae").links[0].colliders[0].mesh.vertices.max() == pytest.approx(0.05)


def test_a_corrupt_mesh_is_disclosed(tmp_path):
    (tmp_path / "m.stl").write_bytes(b"not a mesh")
    assert "touch nothing" in with_mesh(tmp_path, tmp_path / "m.stl").warnings[1]


@pytest.mark.parametrize(
    "geom",
    [
        Geom("box", (1, 2, 3)),
        Geom("sphere", (2,)),
        Geom("cylinder", (1, 2)),
        Geom("capsule", (1, 2)),
        Geom("mesh", mesh=cone(1, 3)),
    ],
    ids=lambda geom: geom.kind,
)
def test_mass_properties_agree_with_trimesh(geom):
    reference, ours = trimesh.Trimesh(*geom.triangles()), solid_inertial((geom,), 1)
    assert reference.is_volume
    assert ours.mass == pytest.approx(reference.volume, rel=0.01)
    assert ours.centre == pytest.approx(reference.center_mass, abs=1e-6)
    assert ours.inertia == pytest.approx(reference.moment_inertia, rel=0.02, abs=1e-6)


def test_rotations_agree_with_trimesh():
    for quaternion in [*np.random.default_rng(0).normal(size=(50, 4)), *np.eye(4)]:
        matrix = trimesh.transformations.quaternion_matrix(quaternion)
        assert from_quaternion(quaternion) == pytest.approx(matrix[:3, :3])
        assert abs(to_quaternion(matrix) @ quaternion) == pytest.approx(np.linalg.norm(quaternion))


def test_urdf_rpy_is_about_fixed_axes(tmp_path):
    model = edited(tmp_path, "arm.urdf", ('<origin xyz="0 0.1 0"/>', '<origin xyz="0 0.1 0" rpy="0.1 0.2 0.3"/>'))
    expected = trimesh.transformations.euler_matrix(0.1, 0.2, 0.3, "sxyz")
    assert model.joints[0].in_parent[:3, :3] == pytest.approx(expected[:3, :3])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_robot_json_reads_alike_in_any_unicode(tmp_path, encoding):
    (tmp_path / "r.json").write_bytes('{\r\n"usd": "手.usd",\r\n"spawn_pos": [0, 0, 1]\r\n}\r\n'.encode(encoding))
    config = read_config(tmp_path / "r.json")
    assert (config.usd, config.spawn_pos) == ("手.usd", (0, 0, 1))


def test_an_exact_name_is_no_pattern():
    assert Selector(["joint_1.0", "joint_1-0"]).select("joint_1.0", "here") == ["joint_1.0"]
    assert Selector(["joint_1", "joint_10"]).select("joint_.", "here") == ["joint_1"]
