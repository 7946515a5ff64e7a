"""policy_import, on descriptions by others and on small ones in the layouts that their trainers write."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import helper
from policy_support import G1, GO2, linear_network, rail_policy, save_graph, shared, shared_keys, trace_of
from safetensors.numpy import save_file
from support import require

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.policy.host.requests import ImportRequest
from dex_isaac_mcp.policy.importing.importer import import_policy
from dex_isaac_mcp.policy.tools.files import ImportPolicy


@pytest.fixture
def imported(at_home, tmp_path):
    """policy_import in this process. It gives the result, and the JSON that was written."""

    def run(**args):
        args = {key: str(value) if isinstance(value, Path) else value for key, value in args.items()}
        result = dump(import_policy(ImportRequest(ImportPolicy(path=str(tmp_path / "imported.json"), **args))))
        return result, json.loads(Path(result["path"]).read_text())

    return run


def description(name):
    return shared(f"descriptions/{name}.yaml")


def saved(path, data):
    path.write_text(yaml.safe_dump(data, sort_keys=False))
    return path


def test_the_g1_walks_from_its_deploy_yaml_and_model_alone(policies, tmp_path):
    folder, true = shared(G1).parent, shared_keys(G1)
    result = policies.import_(folder / "policy.onnx", robot=folder / "g1.xml", config=folder / "deploy.yaml")
    written = json.loads(Path(result["path"]).read_text())
    for key in ("joints", "default_pos", "stiffness", "damping", "action_scale", "observations", "history", "dt"):
        assert written[key] == true[key], key
    assert [text.partition(":")[0] for text in result["worked_out"]] == ["joints", "armature", "base_height"]
    assert policies.run(result["path"], command=[0.8, 0, 0])["mean_velocity"] == pytest.approx([0.78, 0, 0], abs=0.1)


def test_a_urdf_with_no_actuators_gives_the_same_order(imported):
    require(has_robot_data(), "the 'robots' extra")
    _, written = imported(robot="g1_29dof_rev_1_0", config=shared(G1).with_name("deploy.yaml"))
    assert (written["joints"], written["stiffness"]) == (shared_keys(G1)["joints"], shared_keys(G1)["stiffness"])


def test_the_deploy_yaml_of_an_mjlab_go2(imported):
    result, written = imported(robot=shared(GO2).with_name("go2.xml"), config=description("deploy_go2_mjlab"))
    assert written["joints"][::3] == [f"{leg}_hip_joint" for leg in ("FL", "FR", "RL", "RR")]
    assert (written["stiffness"]["RL_calf_joint"], written["default_pos"]["FL_hip_joint"]) == (40, -0.1)
    assert (result["observation_size"], result["missing"]) == (45, ["network"])
    with pytest.raises(WorkbenchError, match="has 12 joints, and the robot has 29"):
        imported(robot=shared(G1).with_name("g1.xml"), config=description("deploy_go2_mjlab"))


@pytest.mark.parametrize(("name", "count"), [("io_descriptor_g1_history", 14), ("io_descriptor_t1", 12)])
def test_io_descriptors_with_a_history_and_joints_that_only_hold(imported, name, count):
    result, written = imported(config=description(name))
    robot = yaml.safe_load(description(name).read_text())["articulations"]["robot"]
    assert (len(written["joints"]), result["observation_size"]) == (count, 5 * (9 + 3 * count))
    assert written["stiffness"] == pytest.approx(
        dict(zip(robot["joint_names"], robot["default_joint_stiffness"], strict=True))
    )
    assert written["observations"][:2] == [{"term": "base_ang_vel", "scale": 0.2}, {"term": "projected_gravity"}]


def test_gains_of_zero_and_unknown_terms_are_asked_for(imported, policies, tmp_path):
    data = yaml.safe_load(description("io_descriptor_g1_history").read_text())
    data["articulations"]["robot"]["default_joint_stiffness"] = [0.0] * 29
    data["observations"]["policy"][0] |= {"name": "gyro", "full_path": "mine.read_gyro"}
    network = linear_network(tmp_path / "zero.onnx", np.zeros((14, 255)))
    args = {"config": saved(tmp_path / "io.yaml", data), "robot": shared(G1).with_name("g1.xml"), "network": network}
    with pytest.raises(WorkbenchError, match="do not know: gyro"):
        imported(**args)
    with pytest.raises(WorkbenchError, match="does not give stiffness, damping"):
        imported(**args, terms={"gyro": "base_ang_vel"})
    assert not (tmp_path / "imported.json").exists()
    result, written = imported(
        **args, terms={"gyro": "base_ang_vel"}, known={"stiffness": {".*": 300}, "damping": {".*": 5}}
    )
    assert written["observations"][0] == {"term": "base_ang_vel", "scale": 0.2}
    assert not policies.run(result["path"], seconds=0.3)["fell"]


def test_two_terms_of_one_function_keep_their_own_joints(imported, tmp_path):
    data = yaml.safe_load(description("io_descriptor_t1").read_text())
    positions = data["observations"]["policy"][3]
    sides = [[name for name in positions["joint_names"] if name.startswith(side)] for side in ("Left", "Right")]
    data["observations"]["policy"] = [{**positions, "joint_names": names} for names in sides]
    assert [term["joints"] for term in imported(config=saved(tmp_path / "io.yaml", data))[1]["observations"]] == sides


def test_the_env_yaml_of_an_arm_with_a_pose_command(imported, policies, tmp_path):
    require(has_robot_data(), "the 'robots' extra")
    weights = np.zeros((6, 25))
    weights[0, 13] = 2  # The first joint's target is the goal's y.
    network = linear_network(tmp_path / "net.onnx", weights)
    result, written = imported(config=description("env_ur_reach"), robot="ur10_robot", network=network)
    assert [written[key] for key in ("dt", "stiffness", "effort", "action_scale")] == pytest.approx(
        [1 / 30, 800, 87, 0.5]
    )
    assert (written["default_pos"]["elbow_joint"], written["command"]["body"]) == (1.712, "ee_link")
    run = policies.run(result["path"], command=[0.5, 0.15, 0.3, 1, 0, 0, 0], seconds=3)
    assert (trace_of(run)["joint_pos"][-1, 0], "goal_angle" in run) == (pytest.approx(0.15, abs=0.005), True)


def test_no_tag_is_executed_and_an_editors_changes_do_not_matter(imported, tmp_path):
    text = description("deploy_go2_mjlab").read_text()
    robot = shared(GO2).with_name("go2.xml")
    plain = imported(robot=robot, config=description("deploy_go2_mjlab"))[1]
    text = text.replace("step_dt: 0.02", f"step_dt: 2e-2\nnote: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    (tmp_path / "DEPLOY.YML").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (imported(robot=robot, config=tmp_path / "DEPLOY.YML")[1], (tmp_path / "ran").exists()) == (plain, False)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: [1", "cannot be read as YAML"),
        ("- 1", "does not hold a map"),
        ("colour: red", "none of the descriptions"),
        ("articulations: {}", "it has no 'actions'"),
        ("joint_ids_map: [0]", "so the robot is needed"),
        pytest.param(BOMB, "over the limit", id="aliases"),
    ],
)
def test_a_bad_description_is_named(imported, tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(WorkbenchError, match=words):
        imported(config=tmp_path / "bad.yaml")


def test_an_empty_history_length_is_named(imported, tmp_path):
    data = yaml.safe_load(description("deploy_go2_mjlab").read_text())
    data["observations"]["base_ang_vel"]["history_length"] = None
    with pytest.raises(WorkbenchError, match="history_length of base_ang_vel is None"):
        imported(robot=shared(GO2).with_name("go2.xml"), config=saved(tmp_path / "deploy.yaml", data))


def test_mjlabs_metadata_has_no_time_step_and_no_size_for_its_scan(imported, tmp_path):
    rail_policy(tmp_path)
    metadata = {
        "joint_names": "x",
        "joint_stiffness": "15.895",
        "joint_damping": "1.012",
        "default_joint_pos": "0.100",
        "command_names": "twist",
        "observation_names": "joint_pos,command,height_scan",
        "action_scale": "0.5",
        "observation_terms_scale": "1.000,2.000;2.000;0.250,0.200",
        "observation_terms_history_length": "2,0,0",
        "observation_terms_clip": "-inf;inf,-inf;inf,-1.000;1.000",
    }
    args = {
        "network": linear_network(tmp_path / "m.onnx", np.zeros((1, 12)), 0, metadata),
        "robot": tmp_path / "rail.urdf",
    }
    with pytest.raises(WorkbenchError, match="does not give dt"):
        imported(**args)
    motor = linear_network(
        tmp_path / "motor.onnx", np.zeros((1, 12)), 0, metadata | {"joint_stiffness": "1", "joint_damping": "-0"}
    )
    with pytest.raises(WorkbenchError, match="does not give stiffness, damping"):
        imported(**args | {"network": motor}, known={"dt": 0.02})
    _, written = imported(**args, known={"dt": 0.02})
    assert written["observations"] == [
        {"term": "joint_pos"},
        {"term": "command", "scale": [2, 2, 0.25], "length": 1},
        {"term": "height_scan", "scale": 0.2, "clip": [-1, 1], "size": 7, "length": 1},
    ]


def test_a_leapp_graph_gets_raw_inputs_and_its_first_state(imported, policies, tmp_path):
    """The graph's target is its state, which starts at 0.25 and never changes."""
    rail_policy(tmp_path)
    copies = {"target": "held_in", "held_out": "held_in", "kp": "two_hundred", "kd": "forty"}
    nodes = [helper.make_node("Identity", [source], [name]) for name, source in copies.items()]
    inputs = {"held_in": [1, 1], "position": [1, 1], "turn": [1, 4]}
    save_graph(
        tmp_path / "g.onnx", nodes, inputs, dict.fromkeys(copies, (1, 1)), {"two_hundred": [[200]], "forty": [[40]]}
    )
    save_file({"g/held_in": np.array([[0.25]], np.float32)}, tmp_path / "first.safetensors")
    named = {"element_names": [["x"]]}
    model = {
        "inputs": [
            {"name": "held_in"},
            {"name": "position", "kind": "state/joint/position", **named},
            {
                "name": "turn",
                "isaaclab_connection": "state:robot:root_quat_w",
                "element_names": [["qx", "qy", "qz", "qw"]],
            },
        ],
        "outputs": [
            {"name": "target", "kind": "target/joint/position", **named},
            {"name": "kp", "kind": "kp"},
            {"name": "kd", "kind": "kd"},
        ],
        "parameters": {"model_path": "g.onnx", "backend": "onnx"},
    }
    pipeline = {
        "configs": {"frequency": 50},
        "inputs": {"g": ["position", "turn"]},
        "initial_values": "first.safetensors",
    }
    pipeline["feedback_flow"] = {"g/held_out": ["g/held_in"]}
    config = saved(tmp_path / "g.yaml", {"models": {"g": model}, "pipeline": pipeline})
    result, written = imported(config=config, robot=tmp_path / "rail.urdf", known={"ground": False})
    assert (written["stiffness"], written["damping"], written["observations"][1]["order"]) == (200, 40, "xyzw")
    assert trace_of(policies.run(result["path"], seconds=1))["joint_target"] == pytest.approx(0.25)
