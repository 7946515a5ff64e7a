"""Every element and attribute of URDF, MJCF and UsdPhysics changes the model, is named in a finding, or moves nothing."""

import copy
import dataclasses
import re
import shlex
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from pxr import Gf, Plug, Sdf, Tf, Usd
from robot_support import written

from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.mjcf import unread

NOT_PHYSICS = ("source", "files", "visuals", "color")


def physics_of(value):
    """All of a model that is not only drawn, with its findings, as plain values."""
    if dataclasses.is_dataclass(value):
        return {key: physics_of(each) for key, each in vars(value).items() if key not in NOT_PHYSICS}
    if isinstance(value, dict):
        return {key: physics_of(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return value.round(9).tolist()
    return [physics_of(each) for each in value] if isinstance(value, tuple | list) else value


def xml_physics(root, path):
    return physics_of(load_model(written(path, ElementTree.tostring(root, "unicode"))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specifications")
    (folder / "other").mkdir()
    trimesh.creation.box((0.1, 0.2, 0.3)).export(folder / "part.stl")
    trimesh.creation.cone(0.1, 0.3).export(folder / "cone.stl")
    trimesh.creation.box((0.3, 0.3, 0.3)).export(folder / "other" / "part.stl")
    for name, size in (("one", 0.1), ("two", 0.2)):
        bodies = f'<body name="a"><geom size="{size}"/></body><frame name="f"><body name="b"><geom size=".3"/></body></frame>'
        written(folder / f"{name}.xml", f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
        written(folder / f"{name}_part.xml", f'<mujoco><geom size="{size}"/></mujoco>')
    return folder


# All of urdfdom's urdf.xsd, with the additions of URDF 1.1 and 1.2.
URDF = """<robot name="r" version="1.2">
  <material name="red"><color rgba="1 0 0 1"/><texture filename="red.png"/></material>
  <link name="base" type="laser"/><link name="post"/><link name="flap"/><link name="spare"/>
  <link name="arm">
    <inertial><origin xyz="0.1 0 0" rpy="0.1 0.2 0.3"/><mass value="2"/><inertia ixx="0.5" ixy="0.01" ixz="0.02" iyy="0.6" iyz="0.03" izz="0.7"/></inertial>
    <visual><origin xyz="0.1 0 0" rpy="0.1 0 0"/><geometry><box size="1 1 1"/></geometry><material name="red"/></visual>
    <collision name="c"><origin xyz="0.1 0 0" quat_xyzw="0.1 0 0 1"/><geometry><box size="1 1 1"/></geometry><verbose value="yes"/></collision>
    <collision><geometry><cylinder radius="1" length="1"/></geometry></collision>
    <collision><geometry><capsule radius="1" length="1"/></geometry></collision>
    <collision><geometry><sphere radius="1"/></geometry></collision>
    <collision><geometry><mesh filename="part.stl" scale="1 1 1"/></geometry></collision></link>
  <joint name="j" type="revolute"><origin xyz="0.1 0 0" rpy="0.1 0 0"/><parent link="base"/><child link="arm"/><axis xyz="1 1 0"/>
    <calibration reference_position="0.1" rising="0.1" falling="0.2"/><dynamics damping="1" friction="1"/>
    <limit lower="-2" upper="2" effort="9" velocity="3" acceleration="5" deceleration="6" jerk="7"/>
    <safety_controller soft_lower_limit="-1" soft_upper_limit="1" k_position="10" k_velocity="1"/></joint>
  <joint name="k" type="continuous"><parent link="base"/><child link="flap"/><mimic joint="j" multiplier="2" offset="0.1"/></joint>
  <joint name="l" type="fixed"><parent link="base"/><child link="post"/></joint>
  <transmission name="t" type="simple"><joint name="j"/><mechanicalReduction value="2"/><actuator name="m"><motorInertia value="0.1"/></actuator>
    <leftActuator name="a" mechanicalReduction="2"/><rightActuator name="b" mechanicalReduction="2"/>
    <flexJoint name="j" mechanicalReduction="2"/><rollJoint name="k" mechanicalReduction="2"/><passive_joint name="k"/><use_simulated_gripper_joint/>
    <gap_joint name="g" L0="1" a="1" b="1" gear_ratio="1" h="1" mechanical_reduction="1" phi0="1" r="1" screw_reduction="1" t0="1" theta0="1"/></transmission>
  <gazebo reference="arm"><mu1>0.2</mu1></gazebo>
  <sensor name="s" update_rate="10"><origin xyz="1 0 0"/><parent link="arm"/>
    <camera><image width="64" height="48" format="R8G8B8" hfov="1" near="0.1" far="9"/></camera>
    <ray><horizontal samples="9" resolution="1" min_angle="-1" max_angle="1"/><vertical samples="1" resolution="1" min_angle="0" max_angle="1"/></ray></sensor>
</robot>"""
URDF_MOVES_NOTHING = re.compile(
    r"/(material|visual|verbose|calibration|sensor)\b|@(version|reference)$|(link|transmission)@type|@name$"
)
URDF_WORDS = {"revolute": "prismatic", "continuous": "fixed", "fixed": "floating", "part.stl": "cone.stl", "j": "l"}


def urdf_attributes(element, place=(), path=""):
    path = f"{path}/{element.tag}"
    yield from ((f"{path}@{name}", place) for name in element.attrib)
    if not (element.attrib or len(element)):
        yield f"{path}@", place
    for number, child in enumerate(element):
        yield from urdf_attributes(child, (*place, number), path)


@pytest.mark.parametrize(
    ("where", "place"),
    [each for each in urdf_attributes(ElementTree.fromstring(URDF)) if not URDF_MOVES_NOTHING.search(each[0])],
)
def test_urdf(folder, where, place):
    root = element = ElementTree.fromstring(URDF)
    for number in place:
        element = element[number]
    before, name = xml_physics(root, folder / "r.urdf"), where.partition("@")[2]
    named = " ".join(each["message"] for each in before["findings"] if each["code"] == "not_read")
    if re.search(rf"\b{element.tag}[,)]|<{element.tag}> \([^)]*\b{name}[,)]", named):
        return
    value = element.get(name)
    if name == "link":
        element.set(name, "spare")
    else:
        element.set(name, URDF_WORDS.get(value) or re.sub(r"^-?[\d.]+", lambda n: str(float(n[0]) + 0.05), value))
    assert xml_physics(root, folder / "r.urdf") != before


MJCF = """<mujoco><compiler/><option><flag/></option>
<asset><mesh name="m" file="part.stl"/><mesh name="n" file="cone.stl"/><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/>
  <model name="one" file="one.xml"/><model name="two" file="two.xml"/></asset>
<worldbody><body name="base" pos="0 0 1"><geom name="foot" size=".1"/><site name="s" pos="0 0 .3"/><site name="t" pos="0 .1 .4"/>
  <frame><body name="a" pos="1 0 0" euler="5 10 15"><joint name="p" range="-50 60" stiffness="1"/><inertial pos="0 0 0" mass="1" diaginertia=".3 .4 .5"/>
    <geom name="drum" size=".1"/><geom name="disc" size=".05" pos="0 0 .1"/><site name="u" pos=".3 0 0"/>
    <body name="b" pos="1 0 0"><joint name="q" axis="0 1 0"/><geom name="rod" type="box" size=".1 .2 .3"/><geom type="mesh" mesh="m"/><site name="v" pos=".1 .2 0"/>
      <include file="one_part.xml"/><attach model="one" body="a" prefix="x"/>
      <replicate count="2" offset=".1 0 0"><body name="bead" pos="0 .3 0"><geom size=".01" contype="0" conaffinity="0"/></body></replicate>
      <body name="c" pos="1 0 0"><joint name="r" axis="0 1 1" range="-90 90"/><geom name="tip" size=".1"/></body></body></body></frame></body></worldbody>
<contact><exclude body1="base" body2="c"/><pair geom1="foot" geom2="rod"/></contact>
<tendon><fixed name="f" stiffness="1"><joint joint="p" coef="1"/><joint joint="q" coef="2"/></fixed><fixed name="g"><joint joint="q" coef="3"/><joint joint="r" coef="1"/></fixed>
  <spatial name="rope" stiffness="1"><site site="s"/><geom geom="drum"/><site site="v"/><pulley divisor="2"/><site site="t"/><site site="u"/></spatial></tendon>
<equality><connect body1="b" body2="base" anchor="0 0 .1"/><weld body1="c" body2="a"/><joint joint1="r" joint2="q"/><tendon tendon1="f" tendon2="g"/></equality>
<actuator><general joint="p" gainprm="5" biastype="affine" biasprm="0 -5 -1" forcerange="-9 9"/><position joint="q" kp="3"/><motor joint="r" ctrlrange="-1 1"/></actuator>
<keyframe><key qpos="0.1 0 0"/></keyframe></mujoco>"""
POSES = [
    "pos='.1 .2 .3'",
    "quat='1 1 0 0'",
    "axisangle='1 0 0 30'",
    "euler='30 0 0'",
    "xyaxes='0 1 0 0 0 1'",
    "zaxis='1 0 1'",
]
TENDONS = [
    "range='0 3'",
    "limited=false range='0 3'",
    "stiffness=9",
    "damping=1",
    "springlength=.7",
    "frictionloss=1",
    "armature=1",
]
# By element: an attribute that is changed, after any others that it needs. An empty value takes one away.
MJCF_CHANGES = {
    "compiler": ["angle=radian", "boundinertia=.9", "boundmass=9", "eulerseq=zyx", "inertiafromgeom=true", "settotalmass=9",
                 "inertiagrouprange='1 1' boundmass=1 boundinertia=1", "meshdir=other", "assetdir=other"],
    "option": ["gravity='0 0 -1'", "density=1", "viscosity=1", "actuatorgroupdisable=0"],
    "option/flag": [f"{name}=disable" for name in ["constraint", "equality", "frictionloss", "limit", "spring", "damper", "gravity", "actuation", "contact"]],
    "asset/mesh": ["file=cone.stl", "scale='2 1 1'", "refpos='1 0 0'", "refquat='1 .3 0 0'", "inertia=shell"],
    "asset/model": ["file=two.xml"],
    ".//include": ["file=two_part.xml"],
    ".//attach": ["body=b", "model=two", "prefix=y"],
    ".//replicate": ["count=3", "offset='0 0 1'", "euler='0 0 30'", "sep=-"],
    ".//frame": POSES,
    ".//body[@name='b']": [*POSES, "gravcomp=1"],
    ".//inertial": [*POSES, "mass=2", "diaginertia='.4 .4 .5'", "fullinertia='.3 .4 .5 .01 0 0' diaginertia="],
    ".//joint[@name='p']": ["type=slide", "pos='0 .1 0'", "axis='1 0 0'", "limited=false", "range='-10 10'", "ref=5", "springref=5", "springdamper='1 1'",
                            "stiffness=2", "damping=1", "frictionloss=1", "armature=1", "actuatorfrcrange='-1 1'", "actuatorfrclimited=false actuatorfrcrange='-1 1'"],
    ".//geom[@name='rod']": [*POSES, "type=ellipsoid", "size='.2 .2 .2'", "fromto='0 0 0 1 0 0'", "mass=2", "density=9", "shellinertia=true", "friction=.2", "condim=1"],
    ".//geom[@name='disc']": ["contype=0 conaffinity=0", "conaffinity=0 contype=0", "hfield=h type=hfield"],
    ".//geom[@mesh]": ["mesh=n", "fitscale=2 type=box"],
    ".//site[@name='v']": ["pos='.3 0 0'"],
    "contact/exclude": ["body1=a", "body2=a"],
    "contact/pair": ["geom1=drum", "geom2=tip"],
    "tendon/fixed": TENDONS,
    "tendon/fixed/joint": ["joint=r", "coef=3"],
    "tendon/spatial/site": ["site=t"],
    "tendon/spatial/geom": ["geom=disc", "sidesite=t"],
    "tendon/spatial/pulley": ["divisor=3"],
    "equality/connect": ["active=false", "body1=c", "body2=a", "anchor='0 0 .2'", "site1=u site1=v site2=s body1= body2= anchor=", "site2=t site1=v site2=s body1= body2= anchor="],
    "equality/weld": ["active=false", "body1=b", "body2=base", "anchor='0 0 .2'", "relpose='0 0 1 1 0 0 0'", "site1=u site1=v site2=s body1= body2=", "site2=t site1=v site2=s body1= body2="],
    "equality/joint": ["active=false", "joint1=p", "joint2=p", "polycoef='0 2 0 0 0'"],
    "equality/tendon": ["active=false", "tendon1=rope", "tendon2=rope", "polycoef='.1 1 0 0 0'"],
    "actuator/general": ["joint=q", "gear=2", "gainprm=2 ctrlrange='-.1 .1'", "biasprm='1 -5 -1'", "biastype=none", "gaintype=affine", "dyntype=filter",
                         "ctrlrange='0 .1'", "ctrllimited=false ctrlrange='0 .1'", "forcerange='-1 1'", "forcelimited=false",
                         "tendon=g tendon=f joint=", "jointinparent=q jointinparent=p joint="],
    "actuator/position": ["kp=4", "kv=1", "dampratio=1", "timeconst=.1"],
    "keyframe/key": ["qpos='.2 0 0'"],
}  # fmt: skip
# These act only inside MuJoCo's compiler, on values that are then read; or only on what is named as not simulated.
COMPILED_OR_NAMED = {
    "compiler": "alignfree autolimits balanceinertia coordinate fitaabb strippath conflict",
    "option": "wind",
    "attach": "frame",
    "mesh": "builtin params vertex face",
    "freejoint": "align",
    "site": "quat axisangle euler xyaxes zaxis fromto type size mesh",
    "equality": "active",
    "general": "site refsite body cranksite slidersite cranklength inheritrange area diameter bias dynprm actdim actearly "
    "actlimited actrange lengthrange",
}
ALIKE = {
    "tendon": "fixed",
    "spatial": "fixed",
    **dict.fromkeys(("motor", "position", "velocity", "damper", "intvelocity", "cylinder"), "general"),
}


def settings_of(change):
    return [word.split("=") for word in shlex.split(change)]


def change(element, name, value):
    element.set(name, value) if value else element.attrib.pop(name)


@pytest.mark.filterwarnings("ignore:.*settotalmass")
@pytest.mark.parametrize(("where", "text"), [(where, text) for where, texts in MJCF_CHANGES.items() for text in texts])
def test_each_mjcf_attribute_that_is_read_changes_the_model(folder, where, text):
    root, ((name, value), *needed) = ElementTree.fromstring(MJCF), settings_of(text)
    element = root.find(where)
    for each in needed:
        change(element, *each)
    if name in ("fullinertia", "hfield"):  # What they need cannot stand without them.
        before = xml_physics(ElementTree.fromstring(MJCF), folder / "r.xml")
    else:
        before = xml_physics(root, folder / "r.xml")
    change(element, name, value)
    assert xml_physics(root, folder / "r.xml") != before


def mjcf_schema():
    """Each attribute of the installed MuJoCo, with the tags down to it."""
    above = []
    for indent, tag, names in re.findall(
        r"(?m)^( *)(?:\(world\))?(\w+) \(.\)((?:.|\n {25,})*)", mujoco.mj_printSchema(False, False)
    ):
        above[len(indent) // 3 :] = [tag]
        yield from ((tuple(above), name) for name in names.split())


def test_each_attribute_of_mujocos_schema_is_read_named_or_moves_nothing():
    tried = set()
    for where, texts in MJCF_CHANGES.items():
        tag = ElementTree.fromstring(MJCF).find(where).tag
        tried |= {(ALIKE.get(tag, tag), settings_of(text)[0][0]) for text in texts}
    tried |= {(tag, name) for tag, names in COMPILED_OR_NAMED.items() for name in names.split()}
    schema, silent = list(mjcf_schema()), set()
    assert len(schema) > 1000
    for tags, name in schema:
        element = root = ElementTree.Element(tags[0])
        for tag in tags[1:]:
            element = ElementTree.SubElement(element, tag)
        element.set(name, "1")
        is_named = any(re.search(rf"\b{name}\b", each.message) for each in unread.unread_attributes([root]))
        if not (is_named or name in unread.IRRELEVANT or unread.IRRELEVANT_TAGS.intersection(tags)):
            silent.add((ALIKE.get(tags[-1], tags[-1]), name))
    assert silent <= tried


@pytest.mark.parametrize(
    ("where", "text"),
    [
        *(
            ("compiler", text)
            for text in ("discardvisual=true", "usethread=false", "texturedir=other", "saveinertial=true")
        ),
        *(("option/flag", text) for text in ("energy=enable", "fwdinv=enable", "invdiscrete=enable", "sensor=disable")),
        ("option", "magnetic='1 2 3'"),
        *((".//geom[@name='rod']", text) for text in ("group=3", "rgba='1 0 0 0'", "user=1")),
        (".//joint", "group=2"),
        ("tendon/spatial", "width=1"),
    ],
)
def test_what_is_passed_over_moves_nothing_in_plain_mujoco(folder, where, text):
    def motion(root):
        path = written(folder / "r.xml", ElementTree.tostring(root, "unicode"))
        model = mujoco.MjModel.from_xml_path(str(path))
        mujoco.mj_step(model, data := mujoco.MjData(model), 50)
        return data.qpos

    other = copy.deepcopy(plain := ElementTree.fromstring(MJCF))
    change(other.find(where), *settings_of(text)[0])
    assert motion(other) == pytest.approx(motion(plain), abs=1e-12)
    assert list(unread.unread_attributes([other])) == list(unread.unread_attributes([plain]))


def test_a_file_that_is_not_changed_gives_the_same_physics(folder):
    for text, name in ((URDF, "r.urdf"), (MJCF, "r.xml")):
        assert xml_physics(ElementTree.fromstring(text), folder / name) == physics_of(
            load_model(written(folder / name, text))
        )


def test_mjcf_that_changes_the_motion_is_a_warning_and_a_solver_setting_is_not(folder):
    root = ElementTree.fromstring(MJCF)
    root.find(".//joint").attrib |= {"actuatorgravcomp": "true", "solreflimit": "0.1 1"}
    found = {
        each["severity"]: each["message"]
        for each in xml_physics(root, folder / "r.xml")["findings"]
        if "<joint>" in each["message"]
    }
    assert ("actuatorgravcomp" in found["warning"], "solreflimit" in found["info"]) == (True, True)


USD = """#usda 1.0
(defaultPrim = "bot"; metersPerUnit = 1; upAxis = "Z")
def PhysicsScene "scene" {}
def Xform "bot" (apiSchemas = ["PhysicsArticulationRootAPI"]) {
    def Material "rubber" (apiSchemas = ["PhysicsMaterialAPI"]) {}
    def PhysicsCollisionGroup "near" {
        rel collection:colliders:includes = </bot/base>
        rel physics:filteredGroups = </bot/far>
        string physics:mergeGroup = "one"
    }
    def PhysicsCollisionGroup "far" { rel collection:colliders:includes = </bot/b> }
    def PhysicsCollisionGroup "other" { rel collection:colliders:includes = </bot/c> }
    BODIES
    def PhysicsFixedJoint "PhysicsFixedJoint" { rel physics:body0 = </bot/base>; rel physics:body1 = </bot/a> }
    def PhysicsRevoluteJoint "PhysicsRevoluteJoint" (apiSchemas = ["PhysicsDriveAPI:angular"]) { rel physics:body0 = </bot/base>; rel physics:body1 = </bot/b> }
    def PhysicsPrismaticJoint "PhysicsPrismaticJoint" { rel physics:body0 = </bot/base>; rel physics:body1 = </bot/c> }
    def PhysicsSphericalJoint "PhysicsSphericalJoint" { rel physics:body0 = </bot/base>; rel physics:body1 = </bot/d> }
    def PhysicsJoint "PhysicsJoint" (apiSchemas = ["PhysicsLimitAPI:rotX"]) { rel physics:body0 = </bot/base>; rel physics:body1 = </bot/e> }
    def PhysicsDistanceJoint "PhysicsDistanceJoint" { rel physics:body0 = </bot/b>; rel physics:body1 = </bot/c>; bool physics:excludeFromArticulation = 1 }
}"""
USD_BODY = """def Xform "NAME" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI", "PhysicsFilteredPairsAPI"]) {
    def Mesh "shape" (apiSchemas = ["PhysicsCollisionAPI", "PhysicsMeshCollisionAPI", "MaterialBindingAPI"]) {
        point3f[] points = [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3)]; int[] faceVertexCounts = [3, 3, 3, 3]
        int[] faceVertexIndices = [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3]; rel material:binding:physics = </bot/rubber>
    }
}
"""
USD_PRIMS = {
    "PhysicsScene": "/scene",
    "PhysicsMaterialAPI": "/bot/rubber",
    "PhysicsCollisionGroup": "/bot/other",
    "PhysicsDriveAPI": "/bot/PhysicsRevoluteJoint",
    "PhysicsLimitAPI": "/bot/PhysicsJoint",
    **dict.fromkeys(("PhysicsRigidBodyAPI", "PhysicsMassAPI", "PhysicsFilteredPairsAPI"), "/bot/d"),
    **dict.fromkeys(("PhysicsCollisionAPI", "PhysicsMeshCollisionAPI"), "/bot/d/shape"),
}
USD_VALUES = {
    "axis": "Y",
    "type": "acceleration",
    "approximation": "boundingCube",
    "mergeGroup": "one",
    "low": -5,
    "lowerLimit": -5,
}
USD_TARGETS = {
    "filteredGroups": "/bot/far",
    "simulationOwner": "/scene",
    "body0": "/bot/spare",
    "body1": "/bot/spare",
    "filteredPairs": "/bot/e",
}
USD_BY_TYPE = {
    "float": 5,
    "float3": Gf.Vec3f(3, 4, 5),
    "point3f": Gf.Vec3f(3, 4, 5),
    "vector3f": Gf.Vec3f(3, 4, 5),
    "quatf": Gf.Quatf(0.8, 0.6, 0, 0),
}


def usd_properties():
    registry = Usd.SchemaRegistry()
    for kind in sorted(
        Plug.Registry.GetAllDerivedTypes(Tf.Type.FindByName("UsdSchemaBase")), key=lambda kind: kind.typeName
    ):
        schema = registry.GetSchemaTypeName(kind)
        if schema.startswith("Physics"):
            definition = registry.FindConcretePrimDefinition(schema) or registry.FindAppliedAPIPrimDefinition(schema)
            yield from ((schema, name) for name in definition.GetPropertyNames() if "physics:" in name)


@pytest.mark.parametrize(("schema", "name"), list(usd_properties()))
def test_usd_physics(tmp_path, schema, name):
    bodies = "".join(USD_BODY.replace("NAME", each) for each in ("base", "a", "b", "c", "d", "e", "spare"))
    path = written(tmp_path / "r.usda", re.sub(r"(?<!\{)\}", "\n}", USD.replace("BODIES", bodies)))
    stage, word = Usd.Stage.Open(str(path)), name.rpartition(":")[2]
    prim = stage.GetPrimAtPath(USD_PRIMS.get(schema, f"/bot/{schema}"))
    if word == "principalAxes":
        prim.GetAttribute("physics:diagonalInertia").Set(Gf.Vec3f(3, 4, 5))
        stage.Save()
    before = physics_of(load_model(path))
    assert physics_of(load_model(path)) == before
    if schema == "PhysicsDistanceJoint":
        assert any("PhysicsDistanceJoint that closes a loop" in each["message"] for each in before["findings"])
        return
    found = prim.GetProperty(name.replace("__INSTANCE_NAME__", "rotX" if schema == "PhysicsLimitAPI" else "angular"))
    if word in USD_TARGETS:
        found.SetTargets([USD_TARGETS[word]])
    elif found.GetTypeName() == Sdf.ValueTypeNames.Bool:
        found.Set(not found.Get())
    else:
        found.Set(USD_VALUES.get(word) or USD_BY_TYPE[str(found.GetTypeName())])
    stage.Save()
    assert physics_of(load_model(path)) != before
