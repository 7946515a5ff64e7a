"""MJCF, against what MuJoCo itself makes of the same file."""

import math

import mujoco
import numpy as np
import pytest
import trimesh
from robot_support import faults, settled, tool, written

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.load import load_model

pytestmark = pytest.mark.usefixtures("at_home")

FINGER = """<mujoco><option integrator="implicitfast"/>
<default><geom type="capsule" size="0.01" fromto="0 0 0 0.2 0 0" mass="0.1" contype="0" conaffinity="0"/>
  <joint axis="0 1 0" damping="0.05" range="-170 170"/></default>
<worldbody><body name="base" pos="0 0 1"><geom/>
  <body name="a" pos="0.2 0 0"><joint name="p" {p}/><geom/><site name="post" pos="0.1 0 0.03"/><site name="over" pos="0.2 0 0.1"/>
    <geom name="drum" type="cylinder" size="0.04" fromto="0.2 -0.01 0 0.2 0.01 0" mass="0"/>
    <body name="b" pos="0.2 0 0" {b}><joint name="q" {q}/><geom/><site name="end" pos="0.2 0 0"/><site name="top" pos="0.1 0 0.03"/>
      <body name="c" pos="0.2 0 0"><joint name="r"/><geom/></body></body></body></body></worldbody>
<actuator><position joint="r" kp="3" kv="0.1"/>{actuators}</actuator>{rest}</mujoco>"""
SERVO = '<position joint="p" kp="5" kv="0.2"/>'
TENDON = '<tendon><fixed name="t" {}><joint joint="p" coef="{}"/><joint joint="q" coef="{}"/></fixed></tendon>'
HOOK = '<worldbody><site name="hook" pos="0.5 0 1.3"/></worldbody>'
SPATIAL = HOOK + '<tendon><spatial name="s" {}>{}</spatial></tendon>'
ROPE = '<site site="hook"/><site site="end"/>'
WRAPPED = '<site site="post"/><geom geom="drum" sidesite="over"/><site site="top"/>'
STIFF = 'solref="0.004 1" solimp="0.9999 0.9999 0.001"'


def finger(tmp_path, p="", q="", b="", actuators=SERVO, rest=""):
    return written(tmp_path / "finger.xml", FINGER.format(p=p, q=q, b=b, actuators=actuators, rest=rest))


@pytest.mark.parametrize(
    "parts",
    [
        {"q": 'stiffness="2" springref="-20"'},
        {"p": 'ref="30"', "q": 'stiffness="2" ref="-10"'},
        {"actuators": '<position joint="p" kp="2" kv="0.1" gear="-3"/><position joint="q" kp="9" kv="0.1" forcerange="-0.3 0.3"/>'},
        {"p": 'ref="10"', "rest": f'<equality><joint joint1="q" joint2="p" polycoef="0.1 -0.5 0 0 0" {STIFF}/></equality>'},
        {"rest": TENDON.format('stiffness="4" springlength="0.2"', 0.5, 1)},
        {"rest": TENDON.format('range="-0.1 0.3" solreflimit="0.004 1" solimplimit="0.9999 0.9999 0.001"', 1, 1)},
        {"rest": TENDON.format("", 1, -2) + f'<equality><tendon tendon1="t" polycoef="0.1" {STIFF}/></equality>'},
        {"rest": f'<equality><joint joint1="q" polycoef="0.1" {STIFF}/></equality>'},
        {"rest": TENDON.format("", 0.5, 1) + f'<equality><joint joint1="q" joint2="p" {STIFF}/></equality>', "actuators": '<position tendon="t" kp="4" kv="0.2"/>'},
        {"rest": TENDON.format("", 1, 1) + TENDON.format("", 1, -1).replace('"t"', '"u"'), "actuators": '<position tendon="t" kp="4"/><position tendon="u" kp="4"/>'},
        {"rest": '<option actuatorgroupdisable="1"/>', "actuators": SERVO + '<position joint="p" kp="500" group="1"/>'},
        {"rest": f'<equality><weld body1="b" body2="a" {STIFF}/></equality>'},
        {"rest": f'<equality><connect body1="c" anchor="0.1 0 0.1" {STIFF}/></equality>'},
        {"rest": SPATIAL.format('stiffness="40" springlength="0.25"', ROPE)},
        {"rest": SPATIAL.format('range="0 0.4" solreflimit="0.004 1" solimplimit="0.9999 0.9999 0.001"', ROPE)},
        {"rest": SPATIAL.format('stiffness="2000" damping="5"', WRAPPED)},
        {"rest": SPATIAL.format('stiffness="500"', WRAPPED + '<pulley divisor="2"/>' + ROPE)},
        {"rest": SPATIAL.format("", ROPE) + f'<equality><tendon tendon1="s" polycoef="0.05" {STIFF}/></equality>'},
        {"b": 'gravcomp="1"', "q": 'stiffness="2"'},
        {"b": 'gravcomp="3.5"', "q": 'stiffness="2"'},
        {"q": 'stiffness="2"', "actuators": '<general joint="p" gear="2" gainprm="3" biastype="affine" biasprm="-0.4 -3 -0.1"/>'},
        {"rest": TENDON.format("", 0.5, 1) + f'<equality><joint joint1="q" joint2="p" {STIFF}/></equality>', "actuators": '<general tendon="t" gainprm="4" biastype="affine" biasprm="-0.5 -4 -0.2"/>'},
    ],
    ids=["spring", "ref", "gears", "mimic", "tendon_spring", "tendon_limit", "tendon_held", "joint_held", "tendon_servo", "differential", "group_off", "weld", "connect",
         "spatial_spring", "spatial_limit", "spatial_wrapped", "spatial_pulley", "spatial_held", "gravcomp", "buoyant", "bias", "tendon_bias"],
)  # fmt: skip
def test_it_comes_to_rest_where_mujoco_has_it(sim, tmp_path, parts):
    model = mujoco.MjModel.from_xml_path(str(path := finger(tmp_path, **parts)))
    mujoco.mj_step(model, data := mujoco.MjData(model), 30_000)
    sim.reload(robot=tool("init", path, path=tmp_path / "r.json")["path"])
    sim.set_targets(positions=dict.fromkeys(sim.status()["driven"], 0))
    assert list(settled(sim, 4000).values()) == pytest.approx(data.qpos, abs=2e-3)
    assert "not_simulated" not in faults(path)


def test_several_joints_in_a_body_and_a_ball_move_as_in_mujoco(tmp_path):
    path = written(tmp_path / "m.mjcf", text := """<mujoco><worldbody><body name="base" euler="10 20 30" pos="1 2 3"><geom size=".1"/>
      <body name="a" pos=".3 0 0" euler="0 40 0"><geom size=".1"/><joint name="h" pos="0 .1 0" axis="1 1 0" ref="20"/>
        <joint name="s" type="slide" axis="0 1 1" ref="0.2"/><joint name="k" pos=".1 0 .2" ref="-50"/>
        <body name="b" pos="0 0 .4"><geom size=".1"/><joint name="ball" type="ball" pos="0 0 -.2" range="0 60"/></body>
      </body></body></worldbody></mujoco>""")  # fmt: skip
    ours, theirs = load_model(path), mujoco.MjModel.from_xml_string(text)
    data, angles = mujoco.MjData(theirs), [0.3, -0.5, 0.7]
    data.qpos[:3] = 0.4, -0.1, 1.1
    mujoco.mju_euler2Quat(data.qpos[3:], angles, "xyz")
    mujoco.mj_kinematics(theirs, data)
    names = ["h", "s", "k", "ball_rotX", "ball_rotY", "ball_rotZ"]
    poses = link_poses(ours, dict(zip(names, [*data.qpos[:3], *angles], strict=True)))
    assert [joint.name for joint in ours.movable] == names
    for body in "ab":
        assert poses[body][:3] == pytest.approx(
            np.column_stack([data.body(body).xmat.reshape(3, 3), data.body(body).xpos])
        )
    assert (ours.movable[-1].lower, ours.stated_mass) == pytest.approx((-math.pi / 3, theirs.body_mass.sum()))
    assert faults(path) == {}


@pytest.mark.filterwarnings("ignore:.*settotalmass")
@pytest.mark.parametrize(
    ("option", "moments"),
    [
        ('settotalmass="10"', ".1 .2 .1"),
        ('boundinertia=".1"', ".001 .05 .001"),
        ('balanceinertia="true"', ".001 .1 .001"),
        ('inertiafromgeom="true"', ".1 .2 .1"),
    ],
)
def test_the_compilers_options_change_inertias_as_in_mujoco(tmp_path, option, moments):
    path = written(tmp_path / "m.xml", f"""<mujoco><compiler {option}/><worldbody><body><joint axis="0 1 0"/><geom size=".5"/>
      <inertial pos="0 0 0" mass="1" diaginertia="{moments}"/></body></worldbody></mujoco>""")  # fmt: skip
    assert tool("check", path)["joints"][0]["inertia"] == pytest.approx(
        mujoco.MjModel.from_xml_path(str(path)).dof_M0[0]
    )
    assert faults(path) == {}


def test_a_joint_starts_at_its_ref(sim, tmp_path):
    sim.reload(robot=str(path := finger(tmp_path, p='ref="90" range="45 135"')))
    assert (sim.pos()["p"], faults(path)) == (pytest.approx(math.pi / 2), {})


def test_a_tiny_body_on_two_joints_loads_and_its_heavy_load_is_named(tmp_path):
    def found(load):
        return faults(written(tmp_path / "m.xml", f"""<mujoco><worldbody><body name="a" pos="0 0 1"><joint/><joint axis="0 1 0"/>
          <geom size=".01" mass="1e-6"/>{load}</body></worldbody></mujoco>"""))  # fmt: skip

    assert found("") == {}
    assert found('<body name="b"><joint/><joint axis="0 1 0"/><geom size=".1"/></body>') == {"mass_ratio": ["a", "b"]}


def test_a_usd_export_names_what_only_the_json_holds(tmp_path):
    config = tool("init", finger(tmp_path, p='ref="30"'), path=tmp_path / "r.json")["path"]
    assert "passive_joints, init_joint_pos" in tool("export", config, path=tmp_path / "r.usda")["warnings"][-1]


def test_a_scene_with_includes_meshes_and_a_floating_robot(sim, tmp_path):
    (tmp_path / "meshes").mkdir()
    trimesh.creation.box((2, 4, 6)).export(tmp_path / "meshes" / "box.stl")
    written(tmp_path / "robot.xml", """<mujoco><compiler meshdir="meshes"/>
      <asset><mesh file="box.stl" scale=".05 .05 .05"/><mesh file="gone.obj"/><texture name="t" type="2d" file="gone.png"/></asset>
      <worldbody><body name="trunk" pos="0 0 1"><freejoint/><geom type="mesh" mesh="box" density="500"/>
        <body name="leg" pos="0 .2 0"><joint name="hip" range="-1 90"/><geom size=".05" mass="1"/>
          <geom type="mesh" mesh="gone" contype="0" conaffinity="0"/></body></body></worldbody>
      <actuator><motor joint="hip" gear="40" ctrlrange="-1 1"/></actuator>
      <keyframe><key name="home" qpos="0 0 1 1 0 0 0 0.5"/></keyframe></mujoco>""")  # fmt: skip
    scene = written(tmp_path / "scene.xml", """<mujoco><include file="robot.xml"/><worldbody><geom type="plane" size="1 1 1"/>
      <body name="ball"><freejoint/><geom size="1"/></body></worldbody></mujoco>""")  # fmt: skip
    scene.with_name("robot.xml").write_text(
        scene.with_name("robot.xml").read_text().replace('0 0.5"', '0 0.5 0 0 0 1 0 0 0"')
    )
    result = tool("check", scene)
    assert (result["movable_joints"], result["total_mass_kg"], result["joints"][0]["effort"]) == pytest.approx(
        (1, 4, 40)
    )
    assert faults(scene) == {"missing_mesh": ["leg"], "left_out": ["ball"]}
    sim.reload(robot=tool("init", scene, path=tmp_path / "r.json")["path"], ground=True)
    assert sim.pos() == {"hip": 0.5}
    sim.step(n=240)
    assert sim.get_contacts()["contacts"]


def test_links_that_the_file_keeps_apart_do_not_collide(tmp_path):
    def overlaps(first="", second="", rest=""):
        return faults(written(tmp_path / "m.xml", f"""<mujoco><worldbody><body><geom size=".01"/>
          <body name="a" pos="0 0 1"><joint/><geom size=".1" {first}/></body>
          <body name="b" pos="0 .1 1"><joint/><geom size=".1" {second}/></body></body></worldbody>{rest}</mujoco>"""))  # fmt: skip

    assert overlaps() == {"overlap": ["a", "b"]}
    assert overlaps(rest='<contact><exclude body1="a" body2="b"/></contact>') == {}
    assert overlaps('conaffinity="0"', 'conaffinity="0"') == {}
    assert overlaps('contype="2" conaffinity="2"', 'conaffinity="2"') == {"overlap": ["a", "b"]}


def test_what_is_not_simulated_is_named(tmp_path):
    curved = '<equality><joint name="curve" joint1="q" joint2="p" polycoef="0 1 1 0 0"/></equality>'
    assert faults(finger(tmp_path, rest=curved)) == {"not_simulated": ["curve"]}
    assert faults(finger(tmp_path, actuators='<motor joint="p" ctrlrange="0 10"/>')) == {"not_simulated": ["p"]}
    shared = finger(tmp_path, rest=TENDON.format("", 1, 1), actuators='<position tendon="t" kp="4"/>')
    assert faults(shared) == {"tendon_drive": ["p", "q"]}
