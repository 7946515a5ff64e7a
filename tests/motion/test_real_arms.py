"""Motion on real robots and on every engine. Plain MuJoCo judges the kinematics and the paths."""

import json
from pathlib import Path

import numpy as np
import pytest
from benchmarks.plain_mujoco import PlainArm
from motion_support import columns, is_in_the_bin, set_the_table
from PIL import Image
from support import GRAVITY, ROOT, call, mcp_session, real_robot

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("robot", "link"),
    [("franka", "panda_hand"), ("ur5_robot", "tool0"), ("xarm7", "link_eef"), ("ur10_robot", "tool0")],
)
def test_ik_reaches_the_poses_of_random_free_configurations(sim, robot, link):
    arm = PlainArm(Path(sim.example(robot)["params"]["usd"]), floor=True)
    random = np.random.default_rng(1)
    for wanted in list(filter(arm.is_free, random.uniform(arm.lower, arm.upper, (150, len(arm.joints)))))[:40]:
        pos, rot = arm.pose(link, wanted)
        answer = sim.ik(link=link, pos=pos, rot=rot)
        found = np.array([answer["positions"][joint] for joint in arm.joints])
        assert (answer["solved"], arm.is_free(found)) == (True, True)
        assert ((arm.lower <= found) & (found <= arm.upper)).all()
        found_pos, found_rot = arm.pose(link, found)
        assert found_pos == pytest.approx(pos, abs=1e-3)
        assert abs(found_rot @ rot) > np.cos(0.01 / 2)


@pytest.mark.parametrize("engine", ["sim", "physx"])
def test_one_planning_problem_of_each_kind_is_solved_and_run(request, engine):
    path = ROOT.parent / "shared" / "data" / "planning" / "panda.json"
    if not path.exists():
        pytest.skip(f"needs the third-party file {path}")
    sim = request.getfixturevalue(engine)
    urdf = Path(sim.reload(robot="franka", ground=False, self_collisions=True)["params"]["usd"])
    for problem in {each["name"][:-4]: each for each in json.loads(path.read_text())["problems"]}.values():
        arm = PlainArm(urdf, problem["obstacles"])
        sim.reset(settle=0)
        sim.set_params(stiffness={"panda_joint.*": 40_000}, damping={"panda_joint.*": 1000})
        sim.set_state(positions=dict(zip(arm.joints, problem["start"], strict=True)))
        for number, obstacle in enumerate(problem["obstacles"]):
            sim.spawn_object(name=f"obstacle{number}", static=True, **obstacle)
        result = sim.move_to(positions=dict(zip(arm.joints, problem["goal"], strict=True)))
        assert (result["arrived"], result["touched"]) == (True, []), result["verdict"]
        table = columns(result)
        assert arm.is_path_free(np.column_stack([table[f"pos_{joint}"] for joint in arm.joints]), 0.005)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("engine", ["physx", "isaac"])
def test_the_panda_puts_a_cube_in_a_bin_on_the_other_engines(request, engine):
    sim = request.getfixturevalue(engine)
    sim.example("franka")
    set_the_table(sim)
    sim.spawn_object(name="cube", size=[0.04] * 3, pos=[0.5, -0.1, 0.12])
    assert sim.ik(pos=[2, 0, 0])["cause"] == "out_of_reach"
    assert sim.pick(object="cube")["held"]
    assert sim.place(on="bin")["placed"]
    assert sim.prop("cube")["pos"] == pytest.approx([0.5, 0.3, 0.13], abs=0.01)
    assert sim.move_to(pos=[0.5, 0, 0.05], path="line")["touched"] in (["bin"], ["table"])


@pytest.mark.parametrize(
    ("arm", "link", "hand", "options", "scale"),
    [
        ("ur5_robot", "tool0", "mjcf_robotiq_2f85/2f85.xml", {"prefix": "h_"}, 1),
        ("ur5_robot", "tool0", "allegro_hand", {"pos": [0, 0, 0.097]}, 1),
        ("xarm7", "link_eef", "gripper", {"prefix": "h_"}, 0.9),
        ("ur10_robot", "tool0", "hand", {"prefix": "h_"}, 1.2),
        ("arm", "tool", "gripper", {"prefix": "h_"}, 0.6),
    ],
)
def test_other_arms_and_hands_put_a_cylinder_in_a_bin(sim, tmp_path, arm, link, hand, options, scale):
    other = str(real_robot(hand)) if "/" in hand else hand
    path = str(tmp_path / "both.json")
    sim.example(sim.host.call("robot_attach", robot=arm, link=link, other=other, path=path, **options)["path"])
    set_the_table(sim, scale)
    pos = np.multiply([0.5, -0.1, 0.125], scale)
    sim.spawn_object(name="can", shape="cylinder", radius=0.02 * scale, height=0.05 * scale, pos=pos, mass=0.05)
    picked = sim.pick(object="can")
    assert picked["held"], picked["verdict"]
    placed = sim.place(on="bin")
    assert placed["placed"], placed["verdict"]
    assert is_in_the_bin(sim, "can", scale)


def test_a_pinched_prop_stays_in_the_fingertips_while_the_arm_swings(sim, tmp_path):
    """The grip carries ten times the weight, and the swing adds less than one weight."""
    path = str(tmp_path / "both.json")
    mount = {"robot": "ur5_robot", "link": "tool0", "other": "allegro_hand", "pos": [0, 0, 0.097], "path": path}
    sim.example(sim.host.call("robot_attach", **mount)["path"])
    sim.spawn_object(name="cube", size=[0.04] * 3, pos=[0.5, 0, 0.02])
    assert 0.8 * sim.pick(object="cube", lift=0.2)["grip_force"] > 10 * 0.1 * GRAVITY
    for pan in (1.5, -1.5):
        assert sim.move_to(positions={"shoulder_pan_joint": pan}, path="joint")["holding"] == ["cube"]


def test_the_nearer_of_two_arms_picks_and_a_second_prop_finds_its_own_spot(sim):
    sim.example("franka")
    sim.add_robot(name="right", robot="franka", pos=[1.1, 0, 0], rot=[0, 0, 0, 1])
    sim.spawn_object(name="bin", shape="bin", pos=[0.55, 0.35, 0.05], static=True)
    for name, x, finger in (("near", 0.4, "panda_leftfinger"), ("far", 0.7, "right/panda_leftfinger")):
        sim.spawn_object(name=name, size=[0.04] * 3, pos=[x, -0.35, 0.02])
        assert finger in sim.pick(object=name)["fingers"]
        assert sim.place(on="bin")["rests_on"] == ["bin"]
        assert sim.move_to(link=finger, pos=[0.3 if name == "near" else 0.8, 0, 0.5])["arrived"]


@pytest.mark.timeout(600)
def test_a_cube_goes_into_a_bin_on_film_in_nine_calls(new_sim, tmp_path):
    async def job(client):
        await call(client, "sim_up", robot="franka")
        await call(client, "sim_spawn_object", name="table", size=[0.6, 1, 0.1], pos=[0.6, 0, 0.05], static=True)
        await call(client, "sim_spawn_object", name="bin", shape="bin", pos=[0.5, 0.3, 0.15], static=True)
        await call(client, "sim_spawn_object", name="cube", pos=[0.5, -0.2, 0.125])
        await call(client, "sim_record_start", every=8, width=320, height=240)
        await call(client, "sim_pick", object="cube")
        await call(client, "sim_place", on="bin")
        return await call(client, "sim_record_stop", fps=15), await call(client, "sim_list_objects")

    clip, props = mcp_session(new_sim(home=tmp_path), job, env={"ISAAC_MCP_TOOLS": "move"})
    assert props["objects"][-1]["pos"] == pytest.approx([0.5, 0.3, 0.135], abs=0.01)
    assert Image.open(clip["path"]).n_frames > 60
