"""policy_run with no daemon: closed forms, the kinds of network, and the walking policies of others."""

import json
import pickle
import subprocess
import sys
from importlib.util import find_spec

import mujoco
import numpy as np
import pytest
from PIL import Image
from policy_support import (
    GO1,
    SHARED,
    expected_runs,
    rail_policy,
    shared,
    shared_keys,
    sled_policy,
    summing_network,
    trace_of,
    write_policy,
)
from support import GRAVITY, call, mcp_session, pixels, require
from train_support import require_trainer

from dex_isaac_mcp import load_scene
from dex_isaac_mcp.control import onnx_network
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.policy.compare import explain_gap
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.gait import measure_gait
from dex_isaac_mcp.policy.run import run_policy
from dex_isaac_mcp.policy.tools.run import RunPolicy

COUNTING = {"observations": [{"term": "constant", "values": [0.01]}]}


@pytest.fixture
def run(sim):
    """policy_run in this process, which saves a worker's start."""
    return lambda path, **args: dump(run_policy(RunPolicy(policy=str(path), **args), sim.host.settings))


def test_a_goal_is_reached_as_a_critically_damped_spring_would(policies, tmp_path):
    result = policies.run(rail_policy(tmp_path, physics_dt=2e-4), command=[0.3, 0.4, 0], seconds=1)
    times = 0.02 * np.arange(1, 51)
    assert trace_of(result)["joint_pos"][:, 0] == pytest.approx(
        0.3 - 0.3 * (1 + 10 * times) * np.exp(-10 * times), abs=1e-3
    )
    assert (result["goal_error"], result["fell"], result["mean_velocity"]) == (pytest.approx(0.4), False, None)
    assert policies.host.call("live_diagnose", trace=result["trace"]) == result["diagnosis"]


def test_efforts_and_velocities_are_commanded(run, tmp_path):
    free = {"stiffness": None, "damping": None, "action_scale": 4}
    pushed = trace_of(run(rail_policy(tmp_path, action_mode="effort", **free), command=(1, 0, 0), seconds=1))
    assert pushed["joint_vel"][-1] == pytest.approx(4 / 2 * 1, rel=1e-3)
    driven = trace_of(
        run(rail_policy(tmp_path, action_mode="velocity", stiffness=None), command=(0.7, 0, 0), seconds=1)
    )
    assert driven["joint_vel"][-1] == pytest.approx(0.7, rel=1e-3)


def test_a_relative_action_counts_from_the_position_at_each_physics_step(run, tmp_path):
    """The spring is then always stretched by the clipped action, so the speed is stiffness * action / damping."""
    keys = {"action_mode": "relative", "target_limits": {"x": [-0.1, 0.1]}, "dt": 0.2, "physics_dt": 0.001}
    assert trace_of(run(rail_policy(tmp_path, **keys), seconds=2))["joint_vel"][-1] == pytest.approx(0.5, rel=0.01)


def test_a_prop_that_falls_is_dropped_however_well_it_is_turned(run, policies, tmp_path):
    goal = {"kind": "orientation", "body": "cube", "default": [1, 0, 0, 0]}
    keys = {"prop": {"name": "cube", "pos": [0, 1, 0]}, "command": goal, "observations": [{"term": "goal_turn"}]}
    result = run(path := rail_policy(tmp_path, **keys))
    assert (result["dropped"], result["seconds"]) == (True, pytest.approx((0.2 / GRAVITY) ** 0.5, abs=0.02))
    assert "dropped its prop" in policies.check(path, search_seconds=0)["evidence"][0]["outcome"]


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_recurrent_onnx_file_keeps_its_state(run, tmp_path, monkeypatch, has_runtime):
    """Isaac Lab's Python has no onnxruntime."""
    if not has_runtime:
        monkeypatch.setattr(onnx_network, "find_spec", lambda _: None)
    summing_network(tmp_path / "sum.onnx")
    actions = trace_of(run(rail_policy(tmp_path, network="sum.onnx", **COUNTING), seconds=1))["action"]
    assert actions[:, 0] == pytest.approx(0.01 * np.arange(1, 51), rel=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["buffer", "argument"])
def test_a_recurrent_torchscript_file_keeps_its_state(run, tmp_path, kind):
    require_trainer()
    import torch

    class InBuffer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1, 1))

        def forward(self, x):
            self.total[:] = self.total + x
            return self.total

    class InArgument(torch.nn.Module):
        def forward(self, x, total):
            return x + total, x + total

    torch.jit.script(InBuffer() if kind == "buffer" else InArgument()).save(tmp_path / "sum.pt")
    keys = {"network": "sum.pt", **COUNTING}
    if kind == "argument":
        with pytest.raises(WorkbenchError, match="does not say their shapes"):
            run(rail_policy(tmp_path, **keys))
        keys["state"] = [{"shape": [1, 1]}]
    result = run(rail_policy(tmp_path, **keys), seconds=1)
    assert trace_of(result)["action"][:, 0] == pytest.approx(0.01 * np.arange(1, 51), rel=1e-5)
    assert any("is a program" in warning for warning in result["warnings"])
    with pytest.raises(WorkbenchError, match=r"3 numbers|size of 3"):
        run(rail_policy(tmp_path, **{**keys, "observations": [{"term": "command"}]}))


def test_onnx_needs_no_torch_and_sends_no_telemetry(tmp_path):
    script = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
from dex_isaac_mcp.policy.run import RunPolicy, Settings, run_policy
assert "onnxruntime" not in sys.modules
run_policy(RunPolicy(policy={str(rail_policy(tmp_path))!r}, seconds=0.1), Settings.from_env({{"ISAAC_MCP_HOME": "."}}))
print("torch" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["False", "1"]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("keys", "args", "words"),
    [
        ({"weights": [[1, 0]]}, {}, r"takes 2 numbers, but the observations have a size of 3 \(command 3\)"),
        ({"weights": [[1, 0, 0]] * 2}, {}, "size of 2, but `joints` lists 1"),
        ({"bias": np.nan}, {}, "not finite for x, at 0 s"),
        ({"joints": ["y"]}, {}, "no joint 'y'"),
        ({"observations": [{"term": "lidar"}]}, {}, "not 'lidar'"),
        ({"observations": [{"term": "external", "name": "depth", "size": 3}]}, {}, "'depth', which only its trainer"),
        ({"network": "rail.urdf"}, {}, "cannot be opened as an ONNX"),
        ({"network": "pickled.pt"}, {}, "pickle, which is never loaded"),
        ({"network": None}, {}, "names no network"),
        ({"version": 2}, {}, "format version 2"),
        ({"output": "mean"}, {}, "unknown network output 'mean'"),
        ({}, {"command": (1, 2)}, r"as \[x, y, z\]"),
        ({"dt": 0.001}, {"seconds": 600}, "limit of 100,000 actions"),
    ],
)
def test_a_fault_is_named(run, tmp_path, keys, args, words):
    (tmp_path / "pickled.pt").write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    with pytest.raises(WorkbenchError, match=words):
        run(rail_policy(tmp_path, **keys), **args)
    assert not (tmp_path / "ran").exists()


def test_a_json_from_another_editor_reads_the_same(run, tmp_path):
    path = rail_policy(tmp_path)
    plain = trace_of(run(path, seconds=0.2))["joint_pos"]
    keys = {**json.loads(path.read_text()), "network": ".\\net.onnx"}
    path.write_bytes(json.dumps(keys, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert (trace_of(run(path, seconds=0.2))["joint_pos"] == plain).all()


def test_a_free_base_is_set_on_the_floor_and_has_fallen_once_it_has_sunk(run, tmp_path):
    standing = run(sled_policy(tmp_path), seconds=3)
    assert (standing["fell"], standing["mean_velocity"]) == (False, [0, 0, 0])
    assert trace_of(standing)["height"] == pytest.approx(0.05, abs=1e-3)
    assert not run(sled_policy(tmp_path, base_height=0.3), seconds=1)["fell"]
    falling = run(sled_policy(tmp_path, base_height=2, ground=False))
    assert (falling["fell"], falling["seconds"]) == (True, pytest.approx((2 * 1.98 / GRAVITY) ** 0.5, abs=0.02))
    assert "no floor" in " ".join(falling["warnings"])


@pytest.mark.parametrize("engine", ["mujoco", pytest.param("physx", marks=pytest.mark.slow)])
def test_soft_contacts_have_the_friction_of_the_files_floor(tmp_path, engine):
    """The sled's own coefficient is 1, but the floor's 0.5 has the priority."""
    require(engine == "mujoco" or find_spec("sapien"), "the physx extra")
    sled_policy(tmp_path)
    robot = write_policy(tmp_path, "sled.json", usd="sled.xml", fix_root_link=False, solver={"soft_contacts": True})
    scene = load_scene(robot, engine=engine, dt=0.002)
    scene.step(100)
    scene.set_state(lin_vel=[2, 0, 0])
    scene.step(500)
    assert scene.rig.engine.body_poses()[0, 0, 3] == pytest.approx(2**2 / (2 * 0.5 * GRAVITY), rel=0.05)


def test_a_soft_contact_sinks_in_as_in_plain_mujoco(tmp_path):
    sled_policy(tmp_path)
    text = (tmp_path / "sled.xml").read_text().replace('priority="1"', 'priority="1" solref="0.2 1"')
    (tmp_path / "sled.xml").write_text(text)
    model = mujoco.MjModel.from_xml_string(text)
    model.opt.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    mujoco.mj_step(model, data := mujoco.MjData(model), 1500)
    robot = write_policy(tmp_path, "sled.json", usd="sled.xml", fix_root_link=False, solver={"soft_contacts": True})
    scene = load_scene(robot, dt=0.002)
    scene.step(1500)
    assert 0.05 - scene.rig.engine.body_poses()[0, 2, 3] == pytest.approx(0.05 - data.qpos[2], rel=0.02)
    assert data.qpos[2] < 0.0499


def test_the_figures_of_a_gait_on_six_feet():
    times = 0.01 * np.arange(800)
    contacts = {f"foot{i}": (2 * times + 0.203 - phase) % 1 < 0.6 for i, phase in enumerate([0, 0.5, 0, 0.5, 0.25])}
    contacts["foot0"][10::50] = False  # A bounce is no step.
    gait = measure_gait({**contacts, "lame": times < 0}, 0.01, speed=1.0)
    assert [foot.phase for foot in gait.feet] == [0, 0.5, 0, 0.5, pytest.approx(0.25, abs=0.02), None]
    for foot in gait.feet[:5]:
        assert (foot.duty, foot.steps_per_second, foot.stride) == pytest.approx((0.6, 2, 0.5), abs=0.025)
    assert (gait.feet_down[0], gait.feet_down[6], sum(gait.feet_down)) == pytest.approx((0, 0, 1), abs=0.02)


@pytest.mark.parametrize("name", SHARED)
def test_the_policies_of_others_walk_as_in_plain_mujoco(run, name):
    for expected in expected_runs(name):
        result = run(shared(name), command=tuple(expected["command"]))
        assert not result["fell"]
        assert result["mean_velocity"] == pytest.approx(expected["mean_velocity"], abs=0.1)
        assert len(result["gait"]["feet"]) == (4 if name.startswith("go") else 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_the_policies_of_others_stay_up_on_physx(policies, name):
    require(find_spec("sapien"), "the physx extra")
    result = policies.run(shared(name), command=[0.8, 0, 0], engine="physx")
    assert (result["fell"], result["engine"], result["mean_velocity"][0]) == (
        False,
        "physx",
        pytest.approx(0.8, abs=0.2),
    )


def test_a_gap_that_is_made_by_armature_is_put_down_to_it(run, sim, tmp_path):
    own, other = (
        trace_of(run(rail_policy(tmp_path, name=f"{armature}.json", armature=armature), seconds=1))["joint_pos"]
        for armature in (1, 4)
    )
    file = PolicyFile.open(str(tmp_path / "1.json"), sim.host.settings)
    best, second, *_ = explain_gap(file, "mujoco", [0.5, 0, 0], other, np.sqrt(np.mean((own - other) ** 2)))
    assert (best.cause, best.change, best.gap_closed, second.gap_closed < 0.5) == (
        "armature",
        "4 times as much",
        1,
        True,
    )


@pytest.mark.slow
def test_an_agent_films_a_trot_and_compares_engines(sim, tmp_path):
    require(find_spec("sapien"), "the physx extra")
    policy = str(write_policy(tmp_path, **shared_keys(GO1)))

    async def script(client):
        filmed = await call(client, "policy_run", policy=policy, command=[0.8, 0, 0], seconds=4, clip=True)
        return filmed, await client.call_tool(
            "policy_run", {"policy": policy, "command": [0.8, 0, 0], "compare": "physx"}
        )

    filmed, compared = mcp_session(sim, script)
    phases = {foot["foot"][:2]: np.cos(2 * np.pi * foot["phase"]) for foot in filmed["gait"]["feet"]}
    assert phases["FR"] * phases["RL"] > 0.5 and phases["FR"] * phases["FL"] < -0.5  # Diagonal feet land together.
    assert Image.open(filmed["clip"]).n_frames == 100
    comparison = compared.structured_content["comparison"]
    assert (comparison["agree"], comparison["fell"], comparison["engines"]) == (
        True,
        [False, False],
        ["mujoco", "physx"],
    )
    first, second = (np.load(trace) for trace in comparison["traces"])
    apart = np.abs(first["joint_pos"] - second["joint_pos"])
    step = round(comparison["parted_at"] / 0.02) - 1
    assert apart[:step].max(initial=0) <= 0.05 < apart[step, list(first["joint_names"]).index(comparison["joint"])]
    assert pixels({"png_base64": compared.content[0].data}).std() > 10
