"""Bad input gets an error that names the cause and the next step, and changes nothing."""

import json
import math

import pytest
from support import DATA, slider_urdf

from dex_isaac_mcp.errors import WorkbenchError

ARM = str(DATA / "arm_m_zup.usda")
COUPLED = [{"leader": "elbow", "follower": "slide", "ratio": 0.02}]

CALLS = [
    ("step", {"steps": 5}, "unknown argument 'steps'"),
    ("step", {"n": -1}, "from 1 to 10,000,000"),
    ("step", {"n": 10_000_001}, "from 1 to 10,000,000"),
    ("step", {"n": 1.5}, "whole number"),
    ("step", {"n": True}, "whole number"),
    ("step", {"n": "5"}, "whole number"),
    ("set_pose", {}, "'name' is missing"),
    ("set_pose", {"name": "redy"}, "Did you mean 'ready'?"),
    ("set_pose", {"name": "ready", "amount": 2}, "from 0 to 1"),
    ("set_targets", {}, "no target"),
    ("set_targets", {"unit": [1]}, "2 driven joints"),
    ("set_targets", {"unit": [1, math.nan]}, "unit[1] must be a finite number"),
    ("set_targets", {"joints": {"shoulder": 1, "elbwo": 1}}, "Did you mean 'elbow'?"),
    ("set_targets", {"joints": {"shoulder": 1, "slide": 1}}, "follows 'elbow'"),
    ("set_targets", {"joints": {"*": 1}}, "no regular expression"),
    ("set_targets", {"unit": [1, 1], "positions": {"elbow": 3}}, "outside its limits"),
    ("set_targets", {"joints": {"elbow": 1}, "positions": {"elbow": 1}}, "in both"),
    ("set_params", {"stiffness": 5, "damping": -1}, "damping must be from 0"),
    ("set_params", {"stiffness": 5, "damping": {"knee": 1}}, "unknown joint 'knee'"),
    ("set_params", {"stifness": 5}, "Did you mean 'stiffness'?"),
    ("set_params", {"stiffness": math.inf}, "finite"),
    ("set_params", {"stiffness": 5, "pos_iters": 8}, "sim_reload"),
    ("set_coupling", {"ratios": {"slide": 1, "elbow": 1}}, "'elbow' is not the follower"),
    ("sweep", {"param": "stiffness", "values": [1, -1]}, "from 0"),
    ("sweep", {"param": "stiffness", "values": []}, "the limit is 1 to 256"),
    ("sweep", {"param": "stiffness", "values": [1] * 257}, "the limit is 1 to 256"),
    ("sweep", {"param": "stiffness", "values": [1] * 11, "steps": 10**6}, "over the limit"),
    ("sweep", {"param": "dampign", "values": [1]}, "Did you mean 'damping'?"),
    ("sweep", {"param": "coupling:elbow", "values": [1]}, "not the follower"),
    ("sweep", {"param": "effort", "values": [1], "test": "rnage"}, "Did you mean 'range'?"),
    ("spawn_object", {"name": "cube"}, "already named"),
    ("spawn_object", {"name": "../x"}, "a plain name"),
    ("spawn_object", {"name": "a", "radius": 0.1}, "does not apply to the shape cuboid"),
    ("spawn_object", {"name": "a", "size": [1, 1]}, "a list of 3 numbers"),
    ("spawn_object", {"name": "a", "mass": 0}, "mass must be"),
    ("spawn_object", {"name": "a", "rot": [0, 0, 0, 0]}, "rot is zero"),
    ("spawn_object", {"name": "a", "shape": "usd"}, "needs a file"),
    ("spawn_object", {"name": "a", "shape": "usd", "usd": "absent.usd"}, "no file 'absent.usd'"),
    ("remove_object", {"name": "cub"}, "Did you mean 'cube'?"),
    ("set_camera", {"eye": [1, 1, 1], "target": [1, 1, 1]}, "the same point"),
    ("frame_robot", {"direction": [0, 0, 0]}, "zero"),
    ("capture", {"width": 4097}, "from 16 to 4,096"),
    ("set_backdrop", {"color": [255, 0, 0]}, "from 0 to 1"),
    ("record_caption", {"text": "x"}, "sim_record_start"),
    ("record_start", {"caption": "\ud800"}, "valid Unicode"),
    ("record_stop", {"name": "../escape"}, "a plain name"),
    ("inspect_joints", {"usd": "omniverse://server/robot.usd"}, "cannot be fetched"),
    ("reload", {"robot": "frnka"}, "Did you mean 'franka'?"),
    ("reload", {"usd": str(DATA / "arm_m_zpu.usda")}, "Did you mean 'arm_m_zup.usda'?"),
    ("reload", {"usd": str(DATA / "wheel_continuous.urdf"), "ground": True}, "pass it as `robot`"),
    ("reload", {"usd": "x" * 4000}, "no file"),
]

CONFIGS = [
    ({"usd": None}, "'usd' is missing"),
    ({"actuater": {}}, "Did you mean 'actuator'?"),
    ({"solver": {"pos_iter": 4}}, "unknown key 'solver.pos_iter'. Did you mean 'pos_iters'?"),
    ({"couplings": [{"leader": "elbow", "follower": "slide", "ration": 1}]}, "'couplings[0].ration'"),
    ({"version": 2}, "format version 2"),
    ({"init_joint_pos": {"elbow": 90}}, "outside its limits"),
    ({"init_joint_pos": {"knee": 0}}, "unknown joint 'knee' in init_joint_pos"),
    ({"poses": {"p": {"wrist.*": 1}}}, "in the pose 'p'"),
    ({"poses": {"p": {"elbow": 1.2}}}, "from 0 to 1"),
    ({"poses": {"p": {"slide": 1}}, "driven_joints": ["elbow"]}, "not among driven_joints"),
    ({"driven_joints": ["elbow"], "passive_joints": ["el.*"]}, "passive, and also named in driven_joints"),
    ({"driven_joints": "elbow"}, "a list of texts"),
    ({"couplings": ["elbow"]}, "an object with the keys leader, follower, ratio"),
    ({"couplings": [*COUPLED, {"leader": "slide", "follower": "elbow", "ratio": 1}]}, "circle"),
    ({"couplings": [*COUPLED, {"leader": "shoulder", "follower": "slide", "ratio": 1}]}, "two leaders"),
    ({"couplings": COUPLED, "passive_joints": ["elbow"]}, "the leader 'elbow' is passive"),
    ({"solver": {"filtered_pairs": [["uper", "tip"]]}}, "Did you mean 'upper'?"),
    ({"usd": "absent.urdf"}, "no file 'absent.urdf'"),
]

FILES = [
    ("r.json", b'{\n  "usd": "a.usd",\n  "name": oops\n}', "line 3"),
    ("r.json", b'{"usd": "a.usd", "usd": "b.usd"}', "twice"),
    ("r.json", b'{\n"name": "caf\xe9"}', "line 2"),
    ("r.json", b"", "line 1"),
    ("r.json", b"[]", "JSON object"),
    ("r.json", b"[" * 100_000, "nested"),
    ("r.json", b" " * 2**20 + b"{}", "1 MiB"),
    ("r.json", b'{"usd": "a.usd", "spawn_pos": [0, 0, NaN]}', "finite"),
    ("r.usda", b"#usda 1.0\ndef Xform {", "not a valid USD file"),
    ("r.usd", b"PXR-USDC" + bytes(200), "not a valid USD file"),
    ("r.usda", b"", "not a valid USD file"),
    ("r.usda", b'#usda 1.0\ndef Cube "box" {}', "no rigid body"),
    ("r.urdf", b"<robot>\n<link></robot>", "line 2"),
    ("r.urdf", b"<html/>", "not a URDF"),
    ("r.urdf", b'<!DOCTYPE r [<!ENTITY a "aa">]><robot>&a;</robot>', "entities"),
    ("r.stl", b"solid", "not a robot model"),
]


@pytest.fixture(scope="module")
def before(sim):
    sim.load(ARM, couplings=COUPLED, poses={"ready": {".*": 0.5}})
    sim.spawn_object(name="cube", pos=[3, 0, 1])
    sim.step(n=5)
    return sim.everything()


@pytest.mark.parametrize(("tool", "args", "text"), CALLS, ids=[f"{tool}-{text}" for tool, _, text in CALLS])
def test_a_bad_call(sim, before, tool, args, text):
    error = sim.refusal(tool, **args)
    assert text in str(error)
    assert error.code != "internal"
    assert sim.everything() == before


@pytest.mark.parametrize(("config", "text"), CONFIGS, ids=[text for _, text in CONFIGS])
def test_a_bad_robot_json(sim, before, tmp_path, config, text):
    (tmp_path / "r.json").write_text(json.dumps({"usd": ARM, **config}))
    assert text in str(sim.refusal("reload", robot=tmp_path / "r.json"))
    assert sim.everything() == before


@pytest.mark.parametrize(("name", "content", "text"), FILES, ids=[f"{name}-{text}" for name, _, text in FILES])
def test_a_corrupt_file(sim, before, tmp_path, name, content, text):
    (tmp_path / name).write_bytes(content)
    error = str(sim.refusal("reload", robot=tmp_path / name))
    assert text in error
    assert name in error
    assert sim.everything() == before


@pytest.mark.parametrize("pattern", [r"(\w+_?)+_tip", r"(.*)*x$x", ".*" * 30 + "z"])
def test_a_pattern_that_would_take_years_is_refused_and_the_daemon_goes_on(sim, pattern):
    name = "left_index_finger_proximal_flexion_joint_0001"
    urdf = slider_urdf().replace('name="x"', f'name="{name}"')
    sim.load_urdf(urdf)
    refusal = sim.refusal("set_params", stiffness={pattern: 1})
    assert (refusal.code, "one repeat" in refusal.hint) == ("limit", True)
    with pytest.raises(WorkbenchError, match="one repeat"):
        sim.load_urdf(urdf, driven_joints=[pattern])
    assert sim.set_params(stiffness={r"(\w+_)+0001": 7})["params"]["stiffness"] == 7
