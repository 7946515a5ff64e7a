"""Whole jobs on real robots, each in at most six calls of the official MCP client, and the UR5's kinematics."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from support import GRAVITY, call, mcp_session, real_robot

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.config.paths import find_robot

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("at_home")]


def columns(trace):
    rows = list(csv.DictReader(Path(trace["path"]).read_text().splitlines()))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("engine", "within"), [("sim", 1e-6), ("physx", 1e-3), ("isaac", 1e-3)])
def test_tool0_is_where_plain_mujoco_puts_it(request, home, engine, within):
    urdf = ElementTree.parse(find_robot("ur5_robot", [home])).getroot()
    for link in urdf.findall("link"):
        link[:] = link.findall("inertial")
    ElementTree.SubElement(ElementTree.SubElement(urdf, "mujoco"), "compiler", fusestatic="false")
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(urdf, encoding="unicode"))
    data = mujoco.MjData(model)
    sim = request.getfixturevalue(engine)
    sim.reload(robot="ur5_robot", ground=False, self_collisions=False)
    for pose in np.random.default_rng(0).uniform(-3, 3, (100, 6)):
        sim.set_state(positions={model.joint(index).name: angle for index, angle in enumerate(pose)})
        if engine != "sim":  # What is compared must have passed through the engine's solver.
            sim.step(n=1)
        data.qpos[:] = sim.get_joint_state()["pos"] if engine != "sim" else pose
        assert data.qpos == pytest.approx(pose, abs=5e-3)
        mujoco.mj_kinematics(model, data)
        tool = sim.observe(links=["tool0"])["links"]["tool0"]
        assert np.linalg.norm(tool["pos"] - data.body("tool0").xpos) < within
        assert abs(data.body("tool0").xquat @ tool["rot"]) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("hand", "pos", "joints", "tip"),
    [("allegro_hand", [0, 0, 0.097], 22, "link_3_0_tip"), ("mjcf_robotiq_2f85/2f85.xml", [0, 0, 0], 7, "h_pinch")],
)
def test_a_hand_is_mounted_on_a_ur5_tuned_and_exported(new_sim, tmp_path, hand, pos, joints, tip):
    other, prefix = (str(real_robot(hand)), "h_") if "/" in hand else (hand, "")

    async def job(client):
        mounted = await call(
            client, "robot_attach", robot="ur5_robot", link="tool0", other=other, pos=pos, prefix=prefix
        )
        await call(client, "sim_up", robot=mounted["path"])
        tuned = await call(client, "sim_autotune", apply=True, plot=False)
        return tuned, await call(client, "robot_export", path=str(tmp_path / "both.usdc"))

    tuned, exported = mcp_session(new_sim(home=tmp_path), job)
    assert [row["met"] for row in tuned["joints"]] == [True] * joints
    reloaded = load_scene(exported["path"], ground=False)
    assert {"tool0", tip} <= set(reloaded.rig.setup.model.frame_names)
    for row in tuned["joints"]:
        name = exported.get("renamed", {}).get(row["joint"], row["joint"])
        assert reloaded.rig.gains.stiffness[name] == pytest.approx(row["stiffness"], rel=1e-5)


def test_a_go2_stands_is_pushed_and_is_traced(new_sim, tmp_path):
    async def job(client):
        await call(client, "sim_up", robot=(await call(client, "robot_init", robot="go2"))["path"])
        await call(client, "sim_step", n=120)
        await call(client, "sim_apply_force", link="base", force=[0, 50, 0], seconds=0.1)
        return await call(client, "sim_trace", seconds=2, base=True, sensors=[".*"])

    trace = columns(mcp_session(new_sim(home=tmp_path), job))
    mass = 16.085  # The sum of the file's masses.
    feet = [f"{leg}_foot_contact.force" for leg in ("FL", "FR", "RL", "RR")]
    assert (trace["base.pos.z"] > 0.3).all()
    assert (trace["base.com_vel.y"].max() > 0.05, trace["imu.acc.y"][0] > 1) == (True, True)
    assert trace["imu.acc.z"][-1] == pytest.approx(GRAVITY, rel=0.01)
    assert sum(trace[f"{foot}.z"][-1] for foot in feet) == pytest.approx(mass * GRAVITY, rel=0.01)
    # The robot ends at rest, so the floor has taken all of the push's impulse.
    assert sum(trace[f"{foot}.y"].sum() for foot in feet) / 120 == pytest.approx(-50 * 0.1, rel=0.02)


def test_two_arms_hold_one_bar(new_sim, tmp_path):
    hands_down = {".*joint2": -0.785, ".*joint4": -2.356, ".*joint6": 1.571, ".*joint7": 0.785}

    async def job(client):
        await call(client, "sim_up", robot="franka")
        await call(client, "sim_add_robot", name="right", robot="franka", pos=[1.2, 0, 0], rot=[0, 0, 0, 1])
        await call(client, "sim_set_state", positions={**hands_down, ".*finger_joint1": 0.0152})
        await call(client, "sim_spawn_object", name="bar", size=[0.7, 0.03, 0.03], pos=[0.6, 0, 0.485], mass=1)
        await call(client, "sim_set_targets", positions={".*finger_joint1": 0})
        return await call(client, "sim_trace", seconds=3, links=["bar"], plot=False)

    sim = new_sim(home=tmp_path)
    heights = columns(mcp_session(sim, job))["bar.pos.z"]
    assert (heights.min() > 0.47, abs(heights[-1] - heights[-120]) < 1e-3) == (True, True)
    sim.step(n=240)
    lifts = {"first": 0, "right": 0}
    for contact in sim.get_contacts()["contacts"]:
        assert contact["links"][1] == "bar", json.dumps(contact)
        lifts["right" if contact["links"][0].startswith("right/") else "first"] -= contact["force"][2]
    assert list(lifts.values()) == pytest.approx([GRAVITY / 2] * 2, rel=0.05)
