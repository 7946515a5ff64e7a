"""Situations from public bug reports: the files of tests/data/odd, and for each kind another input, built another way."""

import json
import math

import mujoco
import numpy as np
import pytest
import trimesh
from pxr import Gf, Usd, UsdGeom, UsdPhysics
from robot_support import changed, faults, settled, tool, written
from scipy.spatial.transform import Rotation
from support import DATA, GRAVITY, close_to, slider_urdf

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.load import load_model

pytestmark = pytest.mark.usefixtures("at_home")

ODD = DATA / "odd"
CHECKS = {name: each["check"] for name, each in json.loads((ODD / "expected.json").read_text())["files"].items()}
ONLY_ON_MUJOCO = ("loop_overlap.xml",)
MASS = '<inertial><mass value="1"/><inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial>'


def rests_as_expected(sim, file):
    check = CHECKS[file]
    sim.reload(robot=ODD / file, ground=False, self_collisions=True)
    rest = settled(sim, 600)
    assert {name: rest[name] for name in check["rest"]} == pytest.approx(check["rest"], abs=check["tolerance"])


@pytest.mark.parametrize("file", CHECKS)
def test_each_odd_file_gives_its_right_answer(sim, file):
    check, result = CHECKS[file], tool("check", ODD / file)
    findings = result["findings"]
    for key in {"movable_joints", "total_mass_kg"} & set(check):
        assert result[key] == pytest.approx(check[key])
    for name, limits in check.get("limits", {}).items():
        assert next(row["limits"] for row in result["joints"] if row["name"] == name) == pytest.approx(limits)
    if check.get("no_error"):
        assert not [each for each in findings if each["severity"] == "error"]
    if "finding_subject" in check:
        assert any(check["finding_subject"] in each["subjects"] for each in findings)
    assert not [f for f in findings if f["severity"] != "info" and check.get("no_finding_subject") in f["subjects"]]
    if "rest" in check:
        rests_as_expected(sim, file)


@pytest.mark.parametrize("file", [name for name in CHECKS if "rest" in CHECKS[name] and name not in ONLY_ON_MUJOCO])
def test_each_odd_file_rests_alike_on_physx(physx, file):
    rests_as_expected(physx, file)


def rail(tmp_path, *replacements, **keys):
    """A mass on a rail, whose URDF is changed."""
    text = slider_urdf(**keys)
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    return written(tmp_path / "rail.urdf", text)


def test_a_quaternion_turns_an_inertia_and_a_shape_too(tmp_path):
    turn = Rotation.from_rotvec([0.3, -0.8, 0.5])
    origin = '<origin quat_xyzw="{} {} {} {}"/>'.format(*2 * turn.as_quat())
    shape = f'<collision>{origin}<geometry><box size="1 2 3"/></geometry></collision></link>'
    path = rail(
        tmp_path, ("<mass", f"{origin}<mass"), ('izz="1"', 'izz="1.5"'), ("</inertial></link>", f"</inertial>{shape}")
    )
    cart, matrix = load_model(path).links[1], turn.as_matrix()
    assert cart.inertial.inertia == pytest.approx(matrix @ np.diag([1, 1, 1.5]) @ matrix.T)
    assert cart.colliders[0].pose[:3, :3] == pytest.approx(matrix)


DROP = """<mujoco><worldbody><body pos="0 0 1">
  <body name="anvil"><joint name="turn" damping="1"/><geom name="upper" type="box" size=".05 .05 .05" {0}/>
    <geom name="lower" type="box" size=".05 .05 .05" pos="0 0 -.2" {0}/></body>
  <body name="block" pos="0 0 .3"><joint name="drop" type="slide" range="-.6 .1" damping="20"/>
    <geom name="block" type="box" size=".05 .05 .05"/></body></body></worldbody>{1}</mujoco>"""
PAIR = '<pair geom1="block" geom2="lower"/>'


@pytest.mark.parametrize(
    "parts",
    [
        ('contype="2" conaffinity="2"', f"<contact>{PAIR}</contact>"),
        ("", f'<contact><exclude body1="anvil" body2="block"/>{PAIR}</contact>'),
    ],
    ids=["masks", "exclude"],
)
def test_one_pair_of_geoms_collides_where_their_bodies_do_not_also_after_an_export(sim, tmp_path, parts):
    path = written(tmp_path / "drop.xml", DROP.format(*parts))
    model = mujoco.MjModel.from_xml_path(str(path))
    mujoco.mj_step(model, data := mujoco.MjData(model), 2000)
    assert data.qpos[1] == close_to(-0.4)
    config = written(tmp_path / "drop.json", json.dumps({"usd": str(path), "passive_joints": ["drop"]}))
    for file in (path, tool("export", config, path=tmp_path / "drop.usda")["path"]):
        sim.load(file, passive_joints=["drop"])
        assert settled(sim, 480)["drop"] == close_to(-0.4)


def test_a_bias_in_a_usd_actuator_holds_a_slide_up(sim, tmp_path):
    """Half of the weight of 2 kg is left to 100 N/m."""
    copy = tool("export", rail(tmp_path, axis="0 0 1"), path=tmp_path / "rail.usda")["path"]
    stage = Usd.Stage.Open(copy)
    stage.GetPrimAtPath("/Robot/joints/x").RemoveAPI(UsdPhysics.DriveAPI, "linear")
    stage.Save()
    actuator = f"""def MjcActuator "servo" {{ rel mjc:target = </Robot/joints/x>
        token mjc:biasType = "affine"; double[] mjc:gainPrm = [100]; double[] mjc:biasPrm = [{GRAVITY}, -100, -30]
    }}"""
    text = stage.GetRootLayer().ExportToString().rstrip().removesuffix("}") + actuator + "\n}"
    sim.load(written(tmp_path / "biased.usda", text))
    assert settled(sim)["x"] == close_to(-GRAVITY / 100)


def chain_stage(path, bodies):
    """Bodies of 1 kg with a collider each, all at the origin."""
    stage = Usd.Stage.CreateNew(str(path))
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/bot").GetPrim())
    for name in bodies:
        prim = UsdGeom.Xform.Define(stage, f"/bot/{name}").GetPrim()
        UsdPhysics.RigidBodyAPI.Apply(prim)
        cube = UsdGeom.Cube.Define(stage, f"/bot/{name}/shape")
        cube.CreateSizeAttr(0.1)
        UsdPhysics.CollisionAPI.Apply(cube.GetPrim())
    return stage


def join(stage, kind, name, first, second, axis=None):
    joint = getattr(UsdPhysics, kind).Define(stage, f"/bot/{name}")
    joint.CreateBody0Rel().SetTargets([f"/bot/{first}"] if first else [])
    joint.CreateBody1Rel().SetTargets([f"/bot/{second}"])
    if axis:
        joint.CreateAxisAttr(axis)
    return joint


def test_anchored_scenery_with_more_bodies_is_not_the_robot(tmp_path):
    stage = chain_stage(path := tmp_path / "r.usda", ["table", "leg_a", "leg_b", "lamp", "trunk", "thigh"])
    for name, first in (("table", None), ("lamp", None), ("leg_a", "table"), ("leg_b", "table")):
        join(stage, "FixedJoint", f"hold_{name}", first, name)
    join(stage, "RevoluteJoint", "hip", "trunk", "thigh")
    stage.Save()
    model = load_model(path)
    assert ([link.name for link in model.links], [joint.name for joint in model.movable]) == (
        ["trunk", "thigh"],
        ["hip"],
    )
    assert {"/bot/table", "/bot/lamp"} <= set(faults(path)["left_out"])


@pytest.mark.parametrize(
    "carrier", ["", '<joint name="f" type="floating"><parent link="world"/><child link="base"/></joint>']
)
def test_a_urdfs_marker_is_not_the_robot(tmp_path, carrier):
    scenery = '<link name="world"/><link name="mark"/><joint name="m" type="fixed"><parent link="world"/><child link="mark"/></joint>'
    path = rail(tmp_path, ('<link name="base"/>', f'{scenery}{carrier}<link name="base"/>'))
    assert [row["name"] for row in tool("check", path)["joints"]] == ["x"]
    assert "mark" in faults(path)["left_out"]


def test_two_slides_and_a_hinge_between_two_bodies_move_as_in_mujoco(tmp_path):
    stage = chain_stage(path := tmp_path / "r.usda", ["base", "cart"])
    join(stage, "FixedJoint", "anchor", None, "base")
    join(stage, "PrismaticJoint", "x", "base", "cart", "X")
    join(stage, "PrismaticJoint", "z", "cart", "base", "Z")  # The other way round.
    hinge = join(stage, "RevoluteJoint", "pitch", "base", "cart", "Y")
    for attribute in (hinge.CreateLocalPos0Attr, hinge.CreateLocalPos1Attr):
        attribute(Gf.Vec3f(0.5, 0, 0))
    stage.Save()
    theirs = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body><geom size=".1"/><joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 0 -1"/><joint axis="0 1 0" pos=".5 0 0"/></body></worldbody></mujoco>""")  # fmt: skip
    data = mujoco.MjData(theirs)
    data.qpos[:] = 0.2, 0.3, 0.7
    mujoco.mj_kinematics(theirs, data)
    pose = link_poses(load_model(path), {"x": 0.2, "z": 0.3, "pitch": 0.7})["cart"]
    assert pose[:3] == pytest.approx(np.column_stack([data.xmat[1].reshape(3, 3), data.xpos[1]]), abs=1e-6)
    assert faults(path)["joints_stacked"] == ["x", "z", "pitch"]


def test_a_doors_two_hinges_are_one_axis(tmp_path):
    stage = chain_stage(path := tmp_path / "r.usda", ["frame", "door"])
    join(stage, "RevoluteJoint", "low", "frame", "door", "Z")
    high = join(stage, "RevoluteJoint", "high", "frame", "door", "Z")
    for attribute in (high.CreateLocalPos0Attr, high.CreateLocalPos1Attr):
        attribute(Gf.Vec3f(0, 0, 1))
    stage.Save()
    assert [joint.name for joint in load_model(path).movable] == ["low"]


def test_disabled_bodies_inside_each_other_all_belong_to_the_link(tmp_path):
    stage = chain_stage(path := tmp_path / "r.usda", ["base", "arm", "arm/mount", "arm/mount/lens"])
    for name in ("arm/mount", "arm/mount/lens"):
        UsdPhysics.RigidBodyAPI(stage.GetPrimAtPath(f"/bot/{name}")).CreateRigidBodyEnabledAttr(False)
    join(stage, "RevoluteJoint", "j", "base", "arm/mount")
    stage.Save()
    assert {link.name: link.inertial.mass for link in load_model(path).links} == close_to({"base": 1, "arm": 3})


@pytest.mark.parametrize("suffix", ["stl", "glb"])
def test_a_block_falls_between_the_convex_parts_of_other_formats(sim, tmp_path, suffix):
    prongs = [trimesh.creation.cylinder(0.05, 0.1).apply_translation((x, 0, 0)) for x in (-0.15, 0.15)]
    (trimesh.util.concatenate(prongs) if suffix == "stl" else trimesh.Scene(prongs)).export(tmp_path / f"fork.{suffix}")
    text = (ODD / "convex_parts.urdf").read_text().replace("mesh/fork.obj", f"fork.{suffix}")
    assert sim.load(written(tmp_path / "r.urdf", text))["num_colliders"] == 3
    assert settled(sim, 240)["drop"] == close_to(-0.5)


def test_the_open_patches_of_one_solid_stay_one_hull(tmp_path):
    box = trimesh.creation.box()
    trimesh.Scene([box.submesh([range(6)])[0], box.submesh([range(6, 12)])[0]]).export(tmp_path / "box.obj")
    shape = '<collision><geometry><mesh filename="box.obj"/></geometry></collision></link>'
    assert tool("check", rail(tmp_path, ("</inertial></link>", f"</inertial>{shape}")))["colliders"] == 1


def test_drakes_rotor_inertia_slows_a_joint(sim, tmp_path):
    """The rotor counts as 0.02 * 10² = 2 kg beside the 2 kg that fall, so they fall half as fast."""
    motor = '<transmission><joint name="x"/><actuator><drake:gear_ratio value="10"/><drake:rotor_inertia value="0.02"/></actuator></transmission>'
    sim.load(rail(tmp_path, ("</robot>", f"{motor}</robot>"), axis="0 0 -1", limit=100), passive_joints=["x"])
    sim.step(n=120)
    assert sim.get_joint_state()["vel"] == close_to([GRAVITY / 2])


@pytest.mark.parametrize(("controls", "is_narrow"), [("0 255", False), ("0 127", True)])
def test_a_control_range_in_other_units_is_judged_in_the_joints(tmp_path, controls, is_narrow):
    path = written(tmp_path / "m.xml", f"""<mujoco><worldbody><body><geom size=".01"/><joint name="jaw" type="slide" range="0 .04"/></body></worldbody>
      <actuator><general joint="jaw" ctrlrange="{controls}" gainprm="{100 * 0.04 / 255}" biastype="affine" biasprm="0 -100 -10"/></actuator></mujoco>""")  # fmt: skip
    assert faults(path) == ({"ctrlrange_narrow": ["jaw"]} if is_narrow else {})


def test_a_chain_of_mimics_from_a_fixed_joint_is_held(sim, tmp_path):
    def joint(name, kind, mimic=""):
        ends = f'<parent link="base"/><child link="{name}"/><limit lower="-1" upper="1" effort="50" velocity="5"/>'
        return f'<link name="{name}">{MASS}</link><joint name="{name}" type="{kind}">{ends}{mimic}</joint>'

    joints = joint("c", "revolute", '<mimic joint="b" multiplier="-2"/>') + joint(
        "b", "prismatic", '<mimic joint="a" offset="0.2"/>'
    )
    sim.load_urdf(f'<robot name="r"><link name="base"/>{joints}{joint("a", "fixed")}</robot>')
    assert settled(sim, 60) == close_to({"c": -0.4, "b": 0.2})


@pytest.mark.parametrize(
    ("reference", "extra", "place"),
    [
        (
            "package://elsewhere/meshes/block.stl",
            '<mujoco><compiler assetdir="../art" strippath="true"/></mujoco>',
            "art",
        ),
        (r"C:\Users\pat\cad\rail\meshes\collision\block.stl", "", "meshes/collision"),
        ("/home/pat/rail/block.stl", "", "urdf"),
    ],
    ids=["assetdir", "windows", "beside"],
)
def test_a_mesh_is_found_where_it_is_now(tmp_path, reference, extra, place):
    for folder, edge in ((place, 0.1), ("meshes/visual", 5)):
        (tmp_path / folder).mkdir(parents=True)
        trimesh.creation.box([edge] * 3).export(tmp_path / folder / "block.stl")
    shape = f'<collision><geometry><mesh filename="{reference}"/></geometry></collision></link>{extra}'
    model = load_model(rail(tmp_path / "urdf", ("</inertial></link>", f"</inertial>{shape}")))
    assert np.ptp(model.links[1].colliders[0].mesh.vertices) == pytest.approx(0.1)


def test_a_narrow_hinge_of_a_urdf_is_meant_and_one_in_degrees_is_suspect(tmp_path):
    assert faults(rail(tmp_path, ("prismatic", "revolute"), limit=0.0271)) == {}
    degrees = changed(tmp_path, "arm_degrees.xml", ('range="-90 45"', 'range="-1.5708 0.7854"'))
    assert faults(degrees) == {"limits_in_radians": ["shoulder"]}


def test_a_shape_that_cannot_be_read_costs_only_itself(tmp_path):
    shapes = '<visual><geometry><cone radius="1"/></geometry></visual><collision/><collision><geometry><sphere radius="1"/></geometry></collision>'
    path = rail(tmp_path, ("</inertial></link>", f"</inertial>{shapes}</link>"))
    assert (tool("check", path)["colliders"], faults(path)) == (1, {"bad_shape": ["cart"]})


BALLS = """<mujoco><worldbody><body pos="0 0 1">
  <body name="a"><joint name="x" type="slide" axis="1 0 0" range="-1 1"/><geom size=".05"/></body>
  <body name="b" pos="{} 0 0"><joint name="y" type="slide" axis="1 0 0" range="-1 1"/><geom size=".05"/></body></body></worldbody></mujoco>"""


def test_links_that_start_in_each_other_pass_through_and_the_verdicts_say_so(sim, tmp_path):
    path = written(tmp_path / "balls.xml", BALLS.format(0.08))
    assert any("a and b by 20.0 mm" in each and "pass through" in each for each in sim.load(path)["warnings"])
    assert settled(sim, 120) == close_to({"x": 0, "y": 0})
    assert "could not block each other: a and b" in sim.range_test(joints="x", steps=60)["verdict"]
    for keys in ({"solver": {"filter_start_overlaps": False}}, {"init_joint_pos": {"y": 0.5}}):
        sim.load(path, **keys)
        sim.set_targets(positions={"x": 0, "y": 0})
        rest = settled(sim, 240)
        assert rest["y"] - rest["x"] == pytest.approx(0.02, abs=1e-3)


def test_a_four_bar_whose_cranks_overlap_stays_closed_and_at_rest(sim, tmp_path):
    def bar(name, length, inside=""):
        return f'<joint name="{name}" axis="0 0 1"/><geom type="capsule" size=".012" fromto="0 0 0 {length}" mass=".005"/>{inside}'

    coupler = f'<body name="coupler" pos="0 .1 0">{bar("top", ".02 0 0")}</body>'
    path = written(tmp_path / "m.xml", f"""<mujoco><worldbody><body name="frame" pos="0 0 1">
      <body name="left">{bar("drive", "0 .1 0", coupler)}</body><body name="right" pos=".02 0 0">{bar("idle", "0 .1 0")}</body></body></worldbody>
      <equality><connect body1="coupler" body2="right" anchor=".02 0 0"/></equality><actuator><position joint="drive" kp=".1" kv=".01"/></actuator></mujoco>""")  # fmt: skip
    sim.load(path)
    sim.set_targets(positions={"drive": math.pi / 6})
    assert settled(sim, 240) == close_to({"drive": math.pi / 6, "top": -math.pi / 6, "idle": math.pi / 6})


@pytest.mark.parametrize(("radius", "found"), [(0.2, "inertia_too_large"), (0.012, None), (1e-4, "inertia_too_small")])
@pytest.mark.parametrize("scale", [1, 25])
def test_an_inertia_is_judged_against_the_links_own_size(tmp_path, radius, found, scale):
    """A solid link of 4 by 1.5 by 1.5 cm has a radius of gyration of 1.2 cm."""
    moment, size = 0.02 * (radius * scale) ** 2, " ".join(str(scale * edge) for edge in (0.04, 0.015, 0.015))
    inertia = f'ixx="{moment}" iyy="{moment}" izz="{moment}"/></inertial><visual><geometry><box size="{size}"/></geometry></visual>'
    path = rail(tmp_path, ('ixx="1" iyy="1" izz="1"/></inertial>', inertia), mass=0.02)
    assert faults(path) == ({found: ["cart"]} if found else {})


def test_a_compensated_weight_needs_no_effort_and_survives_an_export(sim, tmp_path):
    path = written(tmp_path / "m.xml", """<mujoco><worldbody><body pos="0 0 1"><body gravcomp="1"><joint name="lift" type="slide"/><geom size=".1" mass="3"/>
      <body gravcomp=".5"><geom size=".1" mass="1"/></body></body></body></worldbody>
      <actuator><position joint="lift" kp="100" kv="40" forcerange="-8 8"/></actuator></mujoco>""")  # fmt: skip
    assert faults(path) == {}
    for file in (path, tool("export", path, path=tmp_path / "m.usda")["path"]):
        sim.load(file)
        assert settled(sim)["lift"] == close_to(-0.5 * GRAVITY / 100)
