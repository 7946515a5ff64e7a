"""Observing links and sensors. Plain MuJoCo, with its own sensors, is the independent reference."""

import csv
import json
import math
import subprocess
from importlib.util import find_spec

import mujoco
import numpy as np
import pytest
from support import BIN, DT, GRAVITY, require, slider_urdf

from dex_isaac_mcp import load_scene

pytestmark = pytest.mark.usefixtures("at_home")

# Nothing in it is aligned with anything, and it has every kind of joint.
TUMBLER = """<mujoco><option timestep="{dt}"/><compiler angle="radian"/><worldbody>
  <body name="trunk" pos="0 0 1" euler="0.2 0.1 0">{free}<geom type="box" size=".1 .2 .05" pos=".03 0 0" contype="0"/>
    <body name="upper" pos=".1 .2 0" euler="0.5 0 0.3"><joint name="a" axis="0 1 1" pos="0 .02 0"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .3 0 .1" contype="0"/>
      <body name="wrist" pos=".3 0 .1"><geom size=".04" contype="0"/><site name="cell" pos=".01 .02 0" euler="1 2 3"/>
        <body name="rod" euler="0 0.4 0"><joint name="b" type="slide" axis="1 0.2 0"/>
          <geom type="box" size=".1 .02 .03" contype="0"/>
          <body name="tip" pos=".1 0 0" gravcomp="{gravcomp}"><joint name="c" axis="1 0 1"/>
            <geom type="box" size=".05 .1 .02" pos="0 .05 0" contype="0"/>
            <site name="chip" pos=".1 0 .05" euler="3 1 2"/>
            <camera name="eye" pos="0 0 .1" fovy="50"/>
  </body></body></body></body></body></worldbody>
  <sensor><accelerometer site="chip"/><gyro site="chip"/><force site="cell"/><torque site="cell"/>
    <framelinvel objtype="site" objname="chip"/><subtreelinvel body="trunk"/></sensor></mujoco>"""
POSITIONS, VELOCITIES = {"a": 0.4, "b": 0.1, "c": -0.8}, {"a": 3.0, "b": -0.5, "c": 5.0}


def tumbling(tmp_path, floats, engine="mujoco", dt=DT, gravcomp=0):
    """Our scene, and plain MuJoCo's data, in the same state: moving, pushed, and with an effort on one joint."""
    text = TUMBLER.format(dt=dt, free="<freejoint/>" * floats, gravcomp=gravcomp)
    (tmp_path / "tumbler.xml").write_text(text)
    config = f'{{"usd": "tumbler.xml", "fix_root_link": {str(not floats).lower()}}}'
    (tmp_path / "tumbler.json").write_text(config)
    scene = load_scene(tmp_path / "tumbler.json", ground=False, engine=engine, dt=dt)
    scene.set_gains(stiffness=0, damping=0, effort=100)
    scene.set_state(POSITIONS, VELOCITIES, **({"lin_vel": [1, 2, 0], "ang_vel": [2, -1, 3]} if floats else {}))
    scene.set_targets(efforts={"a": 2})
    scene.apply_force("rod", [3, 0, 1], [0, 0.2, 0], seconds=1)
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    data.qpos[-3:], data.qvel[-3:], data.qfrc_applied[-3] = list(POSITIONS.values()), list(VELOCITIES.values()), 2
    data.xfrc_applied[model.body("rod").id] = [3, 0, 1, 0, 0.2, 0]
    mujoco.mj_forward(model, data)
    if floats:
        data.qvel[:6] = [1, 2, 0, *np.array([2, -1, 3]) @ data.body("trunk").xmat.reshape(3, 3)]
        mujoco.mj_forward(model, data)
    return scene, data


@pytest.mark.parametrize("floats", [False, True])
def test_a_moving_robots_sensors_read_what_mujocos_do(tmp_path, floats):
    scene, data = tumbling(tmp_path, floats, gravcomp=1)
    seen = scene.observe("chip", efforts=True)
    acc, gyro, force, torque, velocity, com_velocity = data.sensordata.reshape(-1, 3)
    assert seen.links["chip"].pos == pytest.approx(data.site("chip").xpos, abs=1e-6)
    assert seen.links["chip"].lin_vel == pytest.approx(velocity, abs=1e-5)
    assert seen.com.pos == pytest.approx(data.subtree_com[1], abs=1e-6)
    assert seen.com.lin_vel == pytest.approx(com_velocity, abs=1e-5)
    assert seen.sensors["chip"]["gyro"] == pytest.approx(gyro, abs=1e-5)
    assert seen.sensors["chip"]["acc"] == pytest.approx(acc, abs=1e-3)
    assert seen.sensors["cell"]["force"] == pytest.approx(-force, abs=1e-3)
    assert seen.sensors["cell"]["torque"] == pytest.approx(-torque, abs=1e-3)
    assert seen.efforts == pytest.approx({"a": 2, "b": 0, "c": 0}, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("floats", [False, True])
def test_on_physx_they_read_nearly_the_same(tmp_path, floats):
    require(find_spec("sapien"), "the physx extra")
    scene, data = tumbling(tmp_path, floats, "physx", dt=0.002, gravcomp=1)
    scene.step(5)
    mujoco.mj_step(data.model, data, 5)
    mujoco.mj_forward(data.model, data)
    imu, cell = scene.observe().sensors["chip"], scene.observe().sensors["cell"]
    readings = imu["acc"], imu["gyro"], -cell["force"], -cell["torque"]
    for reading, expected in zip(readings, data.sensordata.reshape(-1, 3), strict=False):
        assert math.dist(reading, expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize(("stiffness", "damping"), [(1e4, 200), (1e5, 100), (1e6, 1e3)])
def test_physx_gives_the_effort_that_holds_a_stiff_joint(physx, stiffness, damping):
    rod = slider_urdf(mass=2, axis="0 1 0", limit=3).replace("prismatic", "revolute")
    gains = {"stiffness": stiffness, "damping": damping}
    physx.load_urdf(rod, actuator=gains, payloads=[{"link": "cart", "mass": 1, "com": [0.5, 0, 0]}])
    physx.step(n=600)
    with np.load(physx.trace(seconds=0.5, name="held.npz", plot=False)["path"]) as trace:
        efforts = physx.observe()["efforts"]["x"], trace["torque"].mean()
    assert efforts == pytest.approx([-0.5 * GRAVITY] * 2, rel=0.01)


@pytest.mark.parametrize("engine", ["sim", pytest.param("physx", marks=pytest.mark.slow)])
def test_a_leaders_effort_includes_the_load_on_its_mimic(request, engine):
    sim = request.getfixturevalue(engine)
    follower = """<link name="twin"><inertial><mass value="3"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>
      <joint name="y" type="prismatic"><parent link="base"/><child link="twin"/><axis xyz="0 0 1"/>
      <limit lower="-1" upper="1" effort="1000" velocity="100"/><mimic joint="x" multiplier="0.5"/></joint></robot>"""
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1").replace("</robot>", follower))
    sim.step(n=240)
    assert sim.observe()["efforts"] == pytest.approx({"x": (2 + 0.5 * 3) * GRAVITY}, rel=0.01)


def test_the_command_line_takes_ray_directions(sim):
    sim.load_urdf(slider_urdf(), ground=True, spawn_pos=[0, 0, 2])
    words = ["sim", "add-sensor", "r", "--kind", "rays", "--link", "cart", "--directions", "0", "0", "-1", "[3,0,-4]"]
    done = subprocess.run([BIN / "dex-isaac", *words], env=sim.env, capture_output=True)
    assert json.loads(done.stdout)["reading"]["distances"] == [2, 2.5]


def test_a_files_camera_looks_where_mujocos_does_and_other_sensors_are_named(tmp_path):
    scene, data = tumbling(tmp_path, floats=False)
    picture = scene.capture_depth("eye", 40, 30)
    assert picture.pose[:3, :3] == pytest.approx(data.camera("eye").xmat.reshape(3, 3) * [1, -1, -1], abs=1e-9)
    assert picture.intrinsics[1, 1] == pytest.approx(15 / math.tan(math.radians(25)))
    assert any("framelinvel" in warning and "not simulated" in warning for warning in scene.warnings)


GAZEBO = """<gazebo reference="cart">
  <sensor name="unit" type="imu"><pose>0 0 0.1 3.14159265 0 0</pose></sensor>
  <sensor name="front" type="camera"><camera><horizontal_fov>1.5707963</horizontal_fov>
    <image><width>200</width><height>100</height></image></camera></sensor>
  <sensor name="laser" type="ray"><ray><scan><horizontal><samples>3</samples><min_angle>0</min_angle>
    <max_angle>1</max_angle></horizontal></scan><range><max>4</max></range></ray></sensor>
  <sensor name="broken" type="imu"><pose>0 0 zero</pose></sensor><sensor name="fix" type="gps"/></gazebo>
  <gazebo reference="x"><sensor name="cell" type="force_torque"/></gazebo></robot>"""


def test_a_urdfs_gazebo_sensors_are_read(sim):
    warnings = " ".join(sim.load_urdf(slider_urdf(mass=2).replace("</robot>", GAZEBO))["warnings"])
    assert ("broken" in warnings, "fix (gps)" in warnings) == (True, True)
    sim.spawn_object(name="wall", size=[0.2, 20, 1], pos=[3.1, 0, 0], static=True)
    sensors = sim.observe()["sensors"]
    assert sensors["unit"]["acc"] == pytest.approx([0, 0, -GRAVITY], abs=1e-5)
    assert sensors["cell"]["force"] == pytest.approx([0, 0, -2 * GRAVITY], abs=1e-5)
    assert sensors["laser"]["distances"] == [pytest.approx(3), pytest.approx(3 / math.cos(0.5)), None]
    picture = sim.capture(camera="front", kind="depth", width=200, height=100)
    assert (picture["intrinsics"][0][0], np.load(picture["path"])[50, 100]) == pytest.approx((100, 3), rel=1e-4)


def test_rays_meet_props_and_the_floor_but_not_their_own_link(sim):
    sim.example("arm")
    sim.spawn_object(name="post", size=[0.2, 0.2, 0.2], pos=[5, 0, 1], static=True)
    sim.spawn_object(name="ball", shape="sphere", radius=0.1, pos=[5, 2, 1], static=True)
    directions = [[0, 1, 0], [0, 3, -4], [0, 0, 1]]
    reading = sim.add_sensor(name="rays", kind="rays", link="post", directions=directions)["reading"]
    assert reading["distances"] == [pytest.approx(1.9, abs=5e-4), pytest.approx(1.25), None]
    circle = sim.add_sensor(name="circle", kind="rays", link="post", count=4)["reading"]
    assert circle["distances"] == [None, None, None, pytest.approx(1.9, abs=5e-4)]


def test_a_wrist_feels_a_payload_and_a_prop_feels_the_floor(sim):
    sim.load_urdf(slider_urdf(mass=2), ground=True, spawn_pos=[0, 0, 1])
    sim.add_sensor(name="wrist", kind="wrench", link="cart")
    sim.set_payload(link="cart", mass=3, com=[0, 0.2, 0])
    sim.spawn_object(name="box", mass=0.5, pos=[2, 0, 0.025])
    sim.add_sensor(name="sole", kind="contact", link="box")
    sim.step(n=60)
    wrist, sole = sim.observe()["sensors"].values()
    assert [*wrist["force"], *wrist["torque"]] == pytest.approx([0, 0, -5 * GRAVITY, -0.6 * GRAVITY, 0, 0], abs=1e-4)
    assert (sole["force"], sole["touching"]) == (pytest.approx([0, 0, 0.5 * GRAVITY], abs=1e-3), ["the floor"])


def test_observing_changes_nothing_and_snapshots_cover_sensors(sim):
    def run(observes):
        sim.example("arm")
        sim.add_sensor(name="imu", kind="imu", link="tool")
        sim.set_pose(name="ready")
        sim.apply_force(link="tool", force=[5, 0, 0], seconds=0.15)
        for _ in range(3):
            sim.step(n=10)
            if observes:
                assert "tool" in sim.observe()["link_names"]
        return sim.everything()

    assert run(observes=True) == run(observes=False)
    sim.snapshot()
    sim.remove_object(name="imu")
    assert sim.observe()["sensors"] == {}
    sim.restore()
    sim.reset()
    assert sim.status()["sensors"] == {"imu": "imu"}


def test_a_trace_has_links_the_base_and_sensors(sim):
    sim.load_urdf(slider_urdf(mass=2, limit=10), actuator={"stiffness": 0, "damping": 0})
    sim.add_sensor(name="imu", kind="imu", link="cart")
    sim.apply_force(link="cart", force=[6, 0, 0], seconds=0.25)
    what = {"links": ["cart"], "sensors": [".*"], "base": True, "plot": False}
    with open(sim.trace(seconds=0.5, **what)["path"]) as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    assert [float(row["imu.acc.x"]) for row in rows] == pytest.approx([3] * 30 + [0] * 30, abs=1e-6)
    assert [row["cart.pos.x"] for row in rows] == [row["pos_x"] for row in rows]
    assert float(rows[-1]["base.com_vel.x"]) == pytest.approx(0.75)

    sim.trace(motion="start", **what)
    sim.step(n=10)
    sim.get_contacts()
    sim.step(n=10)
    sim.add_robot(name="second", robot=sim.folder / "robot.json")
    sim.step(n=10)
    result = sim.trace(motion="stop", name="own.npz")
    assert "a robot was added" in result["warnings"][0]
    with np.load(result["path"]) as saved:
        assert saved["cart.lin_vel"][:, 0] == pytest.approx(3 * DT * np.arange(20))
        assert (saved["joint_pos"].shape, saved["cart.rot"].shape) == ((20, 1), (20, 4))


@pytest.mark.parametrize(
    ("tool", "args", "text"),
    [
        ("observe", {"links": ["left_jw"]}, "Did you mean 'left_jaw'"),
        ("observe", {"sensors": ["imy"]}, "Did you mean 'imu'"),
        ("trace", {"links": ["nothing"]}, "unknown link"),
        ("add_sensor", {"name": "imu", "kind": "imu", "link": "left_jaw"}, "a sensor is already named"),
        ("add_sensor", {"name": "s", "kind": "imu", "link": "nothing"}, "unknown link"),
        ("add_sensor", {"name": "s", "kind": "imu", "link": "left_jaw", "rot": [0, 0, 0, 0]}, "not a valid quaternion"),
        ("add_sensor", {"name": "s", "kind": "imu", "link": "left_jaw", "fov": 1}, "does not apply"),
        ("add_sensor", {"name": "s", "kind": "camera", "link": "left_jaw", "fov": 4}, "in radians"),
        ("add_sensor", {"name": "s", "kind": "rays", "link": "left_jaw", "directions": [[0, 0, 0]]}, "is zero"),
        ("add_sensor", {"name": "s", "kind": "wrench", "link": "left_jaw"}, "closed loop"),
        ("spawn_object", {"name": "s", "static": True, "lin_vel": [1, 0, 0]}, "cannot have a velocity"),
    ],
)
def test_bad_input_leaves_the_scene_as_it_was(sim, tool, args, text):
    sim.example("gripper")
    sim.add_sensor(name="imu", kind="imu", link="left_jaw")
    before = sim.everything()
    assert text in str(sim.refusal(tool, **args))
    assert sim.everything() == before


@pytest.mark.parametrize("sensor", [{"link": "kart"}, {"rot": [0, 0, 0, 0]}, {"count": 3}])
def test_a_robot_json_with_a_bad_sensor_is_refused(sim, sensor):
    with pytest.raises(Exception, match=r"robot\.json") as caught:
        sim.load_urdf(slider_urdf(), sensors=[{"name": "a", "kind": "imu", "link": "cart", **sensor}])
    assert caught.value.code == "bad_file"
