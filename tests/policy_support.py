"""Small networks and robots whose motion has a closed form, and the walking policies of others."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import VALIDATORS
from onnx import TensorProto, helper, numpy_helper
from support import real_robot, slider_urdf

from dex_isaac_mcp.errors import WorkbenchError

SHARED = (
    "biped_playground/policy.json",
    "g1_unitree_rl_lab/policy.json",
    "go1_playground/policy.json",
    "go2_isaac_lab/mjw.json",
    "go2_isaac_lab/physx.json",
)
GO1, GO2, G1 = SHARED[2], SHARED[4], SHARED[1]

# A slab of 4 kg with a light flag on a hinge. It slides on the floor as Coulomb's law says.
SLED = """<mujoco><compiler angle="radian"/><worldbody><geom type="plane" size="0 0 1" friction="0.5" priority="1"/>
  <body name="sled" pos="0 0 0.05"><freejoint/><geom type="box" size="0.4 0.4 0.05" mass="4"/>
    <body name="flag" pos="0 0 0.1"><joint name="wave" axis="0 0 1" range="-1 1" armature="0.01"/>
      <geom size="0.02" mass="0.001"/></body></body></worldbody></mujoco>"""


def save_graph(path, nodes, inputs, outputs, weights=(), metadata=None):
    """`inputs` and `outputs` are {name: shape}, and `weights` {name: values}."""
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ports.items()]
        for ports in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(np.array(values, np.float32), name) for name, values in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def linear_network(path, weights, bias=0.0, metadata=None):
    """actions = weights @ obs + bias"""
    outputs, inputs = np.shape(weights)
    nodes = [helper.make_node("Gemm", ["obs", "w", "b"], ["actions"], transB=1)]
    values = {"w": weights, "b": np.broadcast_to(bias, outputs)}
    return save_graph(path, nodes, {"obs": ["envs", inputs]}, {"actions": ["envs", outputs]}, values, metadata)


def summing_network(path):
    """A recurrent network that gives the sum of all its inputs so far."""
    nodes = [
        helper.make_node("Add", ["obs", "h_in"], ["actions"]),
        helper.make_node("Identity", ["actions"], ["h_out"]),
    ]
    return save_graph(path, nodes, {"obs": [1, 1], "h_in": [1, 1]}, {"actions": [1, 1], "h_out": [1, 1]})


def write_policy(folder, name="policy.json", **keys):
    (folder / name).write_text(json.dumps(keys))
    return folder / name


def rail_policy(folder, weights=((1, 0, 0),), bias=0.0, **keys):
    """A cart of 2 kg on a rail. By default its target is the command's x, and its drive is critically damped."""
    (folder / "rail.urdf").write_text(slider_urdf(mass=2, limit=10))
    linear_network(folder / "net.onnx", weights, bias)
    usual = {"network": "net.onnx", "robot": "rail.urdf", "dt": 0.02, "joints": ["x"], "ground": False}
    usual |= {"stiffness": 200, "damping": 40, "observations": [{"term": "command"}]}
    usual["command"] = {"kind": "position", "body": "cart", "default": [0.5, 0, 0]}
    return write_policy(folder, **{**usual, **keys})


def sled_policy(folder, weights=((1, 0, 0, 0, 0, 0),), **keys):
    """By default the flag's target is the command's vx."""
    (folder / "sled.xml").write_text(SLED)
    linear_network(folder / "sled.onnx", weights)
    usual = {
        "network": "sled.onnx",
        "robot": "sled.xml",
        "dt": 0.02,
        "joints": ["wave"],
        "stiffness": 4,
        "damping": 0.4,
    }
    usual |= {"armature": 0.02, "observations": [{"term": "command"}, {"term": "base_lin_vel"}]}
    return write_policy(folder, **{**usual, **keys})


def shared(name):
    return real_robot(name, "policies")


def shared_keys(name):
    """A shared policy JSON, with paths that hold in any folder."""
    keys = json.loads(shared(name).read_text())
    return keys | {key: str(shared(name).parent / keys[key]) for key in ("network", "robot")}


def expected_runs(name):
    return json.loads(shared("expected.json").read_text())["runs"][name]


class Policies:
    """`policies.run(path)` calls policy_run, and checks the result against its schema."""

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        def tool(first=None, **args):
            tool_name = f"policy_{name.rstrip('_')}"
            key = {"import_": "network", "export": "run_name"}.get(name, "policy")
            result = self.host.call(tool_name, **{key: first}, **args)
            VALIDATORS[tool_name].validate(result)
            return result

        return tool

    def refusal(self, name, *given, **args):
        with pytest.raises(WorkbenchError) as caught:
            getattr(self, name)(*given, **args)
        assert (bool(caught.value.hint), caught.value.code == "internal") == (True, False), caught.value
        return caught.value


def trace_of(result):
    with np.load(Path(result["trace"])) as trace:
        return dict(trace)
