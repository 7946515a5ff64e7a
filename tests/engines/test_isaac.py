"""The isaac engine on real Isaac Lab 3.0, with Newton, on the CPU."""

import json

import numpy as np
import pytest
from PIL import Image
from policy_support import SHARED, Policies, rail_policy, shared, shared_keys
from support import DATA, EXPECTED, GRAVITY, call, close_to, gains_of, isaac_lab, mcp_session, real_robot, slider_urdf
from train_support import require_trainer

from dex_isaac_mcp.gym import ROBOT_ID, GymMCPClient
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.usd.writer import write_robot
from dex_isaac_mcp.protocol.client import Client

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

SAG = EXPECTED["arm_m_zup.usda"]["expected"]["sag_at_zero_target"]


def is_copy(status):
    return any("rewritten copy" in warning for warning in status["warnings"])


@pytest.mark.parametrize("file", ["arm_m_zup.usda", "arm.urdf", "arm_cm_yup.usda"])
def test_the_small_arm_sags(isaac, file):
    status = isaac.load(file, actuator=gains_of(file))
    assert (status["engine"], is_copy(status)) == ("isaac", file == "arm_cm_yup.usda")
    isaac.step(n=200)
    assert isaac.pos() == close_to(SAG)


def test_an_acceleration_drive_is_not_scaled_twice(isaac):
    isaac.load("rod_acceleration_drive.usda")
    isaac.step(n=200)
    assert isaac.pos() == close_to(EXPECTED["rod_acceleration_drive.usda"]["expected"]["sag_at_zero_target"])


@pytest.mark.parametrize("file", ["fourbar_loop.usda", "finger_blocked.usda", "gripper_mimic.urdf"])
def test_hold(isaac, file):
    hold = EXPECTED[file]["expected"]["hold"]
    isaac.load(file, actuator=gains_of(file))
    isaac.set_targets(positions=hold["target"])
    isaac.step(n=150)
    assert isaac.pos() == close_to(hold["settles"], hold.get("tolerance"))


def test_contacts_name_links_props_and_the_floor(isaac):
    isaac.load("finger_blocked.usda", ground=True)
    isaac.spawn_object(name="ball", shape="sphere", pos=[3, 0, 0.025])
    isaac.set_targets(joints={"curl": 1})
    isaac.step(n=120)
    assert np.abs(isaac.get_joint_state()["vel"]).max() < 0.01
    finger, ball = isaac.get_contacts()["contacts"]
    assert (finger["links"], ball["links"]) == (["palm", "distal"], ["ball", "the floor"])
    assert [*ball["force"], *ball["pos"]] == pytest.approx([0, 0, 0.981, 3, 0, 0], abs=0.01)


def test_the_robot_is_an_env(isaac, monkeypatch):
    monkeypatch.setenv("ISAAC_MCP_SOCKET", str(isaac.socket))
    isaac.load_urdf(slider_urdf(limit=0.4), actuator={"stiffness": 2000, "damping": 130})
    with GymMCPClient(ROBOT_ID, render_mode="rgb_array", decimation=60, width=64, height=48) as env:
        env.reset()
        assert env.step([0.5])[0]["joint_pos"] == pytest.approx([0.2], abs=1e-3)
        assert (env.render().shape, env.reset()[0]["joint_pos"]) == ((48, 64, 3), 0)


def test_self_collisions_can_be_turned_off(isaac):
    isaac.load("finger_blocked.usda", self_collisions=False)
    isaac.set_targets(joints={"curl": 0.9})
    isaac.step(n=120)
    assert isaac.get_joint_state()["driven_unit"][1] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("robot", "pose"), [("franka", "ready"), ("allegro_hand", "open")])
def test_a_real_robot_holds_a_pose(isaac, robot, pose):
    isaac.example(robot)
    targets = isaac.set_pose(name=pose)["unit"]
    isaac.step(n=300)
    state = isaac.get_joint_state()
    assert state["driven_unit"] == pytest.approx(targets, abs=0.03)
    assert np.abs(state["vel"]).max() < 0.05


def test_a_file_that_newton_would_misread_is_copied_and_says_so(isaac):
    status = isaac.load(real_robot("usd_leap_hand/usd/leap_hand_right.usd"), self_collisions=False)
    assert is_copy(status)
    assert "gets armature" in status["warnings"][-1]
    isaac.step(n=20)
    assert np.abs(list(isaac.pos().values())).max() < 0.05


def test_nucleus_paths_resolve_under_the_asset_root(isaac, tmp_path):
    """The Panda of example-robot-data stands in for NVIDIA's, whose joints have the same names."""
    panda = isaac_lab("assets") / "Isaac/IsaacLab/Robots/FrankaEmika/panda_instanceable.usd"
    panda.parent.mkdir(parents=True, exist_ok=True)
    write_robot(load_model(type(panda)(isaac.example("franka")["params"]["usd"])), panda)
    assert isaac.example("isaac_franka")["params"]["usd"] == str(panda)
    panda.unlink()
    (tmp_path / "r.json").write_text(json.dumps({"usd": "omniverse://server/robot.usd"}))
    assert "Kit also opens" in str(isaac.refusal("reload", robot=tmp_path / "r.json"))


def test_a_range_test_and_an_autotune_of_the_small_arm(isaac):
    isaac.load("arm_m_zup.usda")
    result = isaac.range_test(steps=160)
    assert (result["arrived"], result["blocked"]) == (3, [])
    tuning = isaac.autotune(settling_time=0.3, poses=1, apply=True)
    assert (tuning["met"], "plot" in tuning) == (True, True)
    shoulder = tuning["joints"][0]
    assert 1 < shoulder["stiffness"] * 0.01 / (100 * SAG["shoulder"]) < 1.25  # Its weight sets it.


def test_the_cause_of_a_block_is_confirmed(isaac):
    isaac.load("finger_blocked.usda", driven_joints=["curl"])
    (entry,) = isaac.range_test(steps=160)["blocked"]
    assert (entry["cause"], entry["links"], entry["confirmed"]) == ("self_collision", ["distal", "palm"], True)
    assert entry["stalls_at"] == close_to(1.16808, 0.03)


def test_divergence_is_recovered_from(isaac):
    isaac.load_urdf(slider_urdf(limit=1000, velocity=1e6), actuator={"stiffness": 1e4, "damping": 1, "effort": 1e9})
    isaac.set_targets(unit=[1])
    assert isaac.refusal("step").code == "diverged"
    assert isaac.reset(settle=5)["ok"]


def test_an_mcp_session(new_sim):
    sim = new_sim()

    async def script(client):
        reports = []

        async def on_progress(*report):
            reports.append(report)

        up = await client.call_tool(
            "sim_up", {"robot": "arm", "engine": "isaac", "timeout": 1000}, progress_callback=on_progress
        )
        assert (up.structured_content["engine"], bool(reports)) == ("isaac", True)
        ready = await call(client, "sim_set_pose", name="ready")
        await call(client, "sim_set_params", stiffness={"shoulder": 800})
        await call(client, "sim_step", n=120)
        assert (await call(client, "sim_get_joint_state"))["driven_unit"] == pytest.approx(ready["unit"], abs=0.01)
        assert (await call(client, "sim_range_test", steps=150, joints="yaw"))["arrived"] == 1
        soft, stiff = (await call(client, "sim_sweep", param="stiffness", values=[10, 400], steps=120))["results"]
        assert soft["mean_driven_err"] > stiff["mean_driven_err"]

        await call(client, "sim_spawn_object", name="ball", shape="sphere", radius=0.04, pos=[0.3, -0.3, 0.2])
        await call(client, "sim_record_start", every=6, width=320, height=240, caption="Isaac Lab")
        await call(client, "sim_set_pose", name="upright")
        await call(client, "sim_step", n=120)
        clip = await call(client, "sim_record_stop", name="isaac")
        assert Image.open(clip["path"]).n_frames == 20
        assert (await call(client, "sim_list_objects"))["objects"][0]["pos"][2] == pytest.approx(0.04, abs=1e-3)
        assert (await client.call_tool("sim_capture")).content[0].type == "image"

        assert (await call(client, "sim_reset"))["removed"] == ["ball"]
        reloaded = await call(client, "sim_reload", robot=str(DATA / "arm_m_zup.usda"), ground=False)
        assert (reloaded["pid"], reloaded["engine"]) == (up.structured_content["pid"], "isaac")
        embedded = await call(client, "sim_reload", engine="mujoco")
        assert (embedded["engine"], embedded["robot"], embedded["ground"]) == ("mujoco", "arm_m_zup", False)
        assert await call(client, "sim_down") == {"stopped": True}

    mcp_session(sim, script, env={"ISAAC_MCP_PYTHON": str(isaac_lab("python"))})


@pytest.mark.parametrize("name", [SHARED[0], SHARED[-1]])
def test_the_policies_of_others_walk(isaac, name):
    """The benchmark runs all five, for longer."""
    isaac.reload(robot=shared_keys(name)["robot"], ground=True, self_collisions=True)
    result = Policies(isaac.host).run(shared(name), command=[0.8, 0, 0], seconds=3, sim="default")
    assert (result["engine"], result["fell"]) == ("isaac", False)
    assert result["mean_velocity"][0] == pytest.approx(0.8, abs=0.25)
    isaac.reset()
    assert isaac.status()["dt"] == pytest.approx(1 / 120)


def test_a_policy_runs_with_no_daemon_and_a_run_is_scored_here(new_trainer, tmp_path):
    require_trainer()
    trainer = new_trainer(PYTHON=isaac_lab("python"))
    run = Policies(trainer).run(rail_policy(tmp_path), engine="isaac", seconds=1)
    assert (run["engine"], run["goal_error"]) == ("isaac", pytest.approx(0, abs=0.005))
    trainer.start(
        "Reach", run_name="a", robot="arm", max_iterations=1, num_envs=2, extra_args=["env.episode_seconds=0.5"]
    )
    trainer.wait("a", timeout=300)
    here, there = (trainer.eval("a", episodes=2, engine=engine)["mean_return"] for engine in ("mujoco", "isaac"))
    assert (there == here, there) == (False, pytest.approx(here, rel=0.05))


def test_a_watcher_sees_the_bodies_and_the_contacts(isaac):
    isaac.example("arm")
    isaac.spawn_object(name="ball", shape="sphere", pos=[1, 1, 0.025], mass=0.1)
    isaac.step(n=120)
    with Client(isaac.socket) as client:
        frame, details = client.call("watch_frame"), client.call("watch_details")
    assert frame["poses"][frame["scenery"]["parts"][-1]["body"]][:3] == pytest.approx([1, 1, 0.025], abs=0.005)
    (contact,) = [each for each in details["contacts"] if "ball" in each["links"]]
    assert contact["force"][2] == pytest.approx(0.1 * GRAVITY, rel=0.05)
