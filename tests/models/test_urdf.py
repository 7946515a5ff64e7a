"""URDF's odder parts, and xacro."""

import math
import sys

import pytest
import trimesh
from robot_support import changed, faults, settled, tool, written
from support import DT, GRAVITY, close_to, pixels, slider_urdf

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.converted import write_converted
from dex_isaac_mcp.models.load import load_model

pytestmark = pytest.mark.usefixtures("at_home")

XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
WEIGHT = '<inertial><mass value="{}"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'


def test_joint_friction_is_coulombs(sim):
    def fall(friction):
        urdf = slider_urdf(mass=2, axis="0 0 -1", limit=100).replace(
            "</joint>", f'<dynamics friction="{friction}"/></joint>'
        )
        sim.load_urdf(urdf, passive_joints=["x"])
        sim.step(n=120)
        return sim.get_joint_state()["vel"][0], sim.pos()["x"]

    assert fall(8)[0] == pytest.approx((GRAVITY - 8 / 2) * 120 * DT, rel=1e-4)
    assert fall(20) == pytest.approx((0, 0), abs=1e-5)


def test_a_drive_stops_where_friction_matches_it(sim):
    urdf = slider_urdf().replace("</joint>", '<dynamics friction="10"/></joint>')
    for keys, end in (({}, 0.5 - 10 / 100), ({"joint_friction": 0}, 0.5)):
        sim.load_urdf(urdf, actuator={"stiffness": 100, "damping": 60}, **keys)
        sim.set_targets(positions={"x": 0.5})
        assert settled(sim) == pytest.approx({"x": end}, abs=1e-4)


def test_floating_and_planar_joints(sim, tmp_path):
    def robot(kind):
        links = f'<link name="world"/><link name="body">{WEIGHT.format(2)}</link>'
        joint = f'<joint name="j" type="{kind}"><parent link="world"/><child link="body"/><axis xyz="0 1 0"/></joint>'
        return written(tmp_path / "r.urdf", f'<robot name="r">{links}{joint}</robot>')

    assert tool("check", robot("floating"))["movable_joints"] == 0
    assert "floats" in tool("init", robot("floating"), path=tmp_path / "r.json")["notes"][0]
    sim.load(robot("planar"), actuator={"stiffness": 1000})
    assert sorted(map(abs, settled(sim).values())) == close_to([0, 0, 2 * GRAVITY / 1000])


def test_names_that_look_like_patterns_go_through_init_and_export(sim, tmp_path):
    path = changed(
        tmp_path, "arm.urdf", ('"shoulder"', '"joint_1.0"'), ('"elbow"', '"joint_1-0"'), ('"slide"', '"a(b"')
    )
    sim.reload(robot=tool("init", path, path=tmp_path / "r.json")["path"])
    before = sim.status()["params"]["stiffness"]
    assert sim.set_params(stiffness={"joint_1.0": 7})["params"]["stiffness"] == before | {"joint_1.0": 7}
    result = sim.host.call("robot_export", path=tmp_path / "out.usda")
    rows = {row["name"]: row["stiffness"] for row in tool("check", result["path"])["joints"]}
    assert {name: rows[result["renamed"][name]] for name in before} == close_to(before | {"joint_1.0": 7})


def test_a_robot_whose_meshes_are_missing_is_drawn_as_a_skeleton(sim, tmp_path):
    boxes = [(f'<box size="{size}"/>', '<mesh filename="gone.stl"/>') for size in ("0.1 0.1 0.1", "0.4 0.04 0.04")]
    assert "drawn as a skeleton" in " ".join(
        sim.load(changed(tmp_path, "rod_weak_effort.urdf", *boxes), ground=True)["warnings"]
    )
    picture = pixels(sim.screenshot()).astype(int)
    assert (picture[..., 0] > picture[..., 2] + 60).sum() > 100  # The joints are orange.


@pytest.fixture
def workspace(tmp_path):
    """Two ROS packages, in folders that are not named after them."""
    for folder, name in (("src/cell", "cell"), ("src/vendor/arm-2.1", "arm_description")):
        written(tmp_path / folder / "package.xml", f"<package><name>{name}</name></package>")
    trimesh.creation.box().export(tmp_path / "src/vendor/arm-2.1/box.glb")
    written(tmp_path / "src/vendor/arm-2.1/masses.yaml", "link: 1.5")
    written(tmp_path / "src/vendor/arm-2.1/arm.xacro", XACRO.format(f"""<!-- ü -->
      <xacro:property name="masses" value="${{xacro.load_yaml('masses.yaml')}}" lazy_eval="false"/>
      <xacro:macro name="chain" params="n">
        <link name="l${{n}}">{WEIGHT.format("${masses['link']}")}
          <visual><geometry><mesh filename="package://arm_description/box.glb"/></geometry></visual></link>
        <xacro:if value="${{n > 0}}"><xacro:chain n="${{n - 1}}"/>
          <joint name="j${{n}}" type="revolute"><parent link="l${{n - 1}}"/><child link="l${{n}}"/>
            <limit lower="0" upper="${{radians(90)}}" effort="1"/></joint></xacro:if></xacro:macro>"""))  # fmt: skip
    top = '<xacro:arg name="n" default="2"/><xacro:include filename="$(find arm_description)/arm.xacro"/><xacro:chain n="$(arg n)"/>'
    return written(tmp_path / "src/cell/urdf/cell.urdf.xacro", XACRO.format(top))


def test_xacro_with_packages_arguments_and_yaml(sim, workspace):
    result = tool("check", workspace)
    assert (result["total_mass_kg"], result["joints"][1]["limits"], faults(workspace)) == (
        4.5,
        close_to([0, math.pi / 2]),
        {},
    )
    assert sim.load(workspace, xacro_args={"n": "3"})["num_joints"] == 3


def test_a_python_with_no_xacro_reads_what_the_host_has_expanded(workspace, tmp_path, monkeypatch):
    write_converted(load_model(workspace), {}, tmp_path / "cache")
    monkeypatch.setitem(sys.modules, "xacro", None)
    assert len(load_model(workspace, tmp_path / "cache").movable) == 2
    with pytest.raises(WorkbenchError, match="needs the xacro package"):
        load_model(workspace, tmp_path / "cache", xacro_args={"n": "3"})
