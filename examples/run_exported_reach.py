"""Score an exported Reach policy without this package. Usage: run_exported_reach.py POLICY.json ROBOT.xml"""

import json
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

policy = json.loads(Path(sys.argv[1]).read_text())
network = onnxruntime.InferenceSession(Path(sys.argv[1]).parent / policy["network"])
model = mujoco.MjModel.from_xml_path(sys.argv[2])
model.opt.timestep /= 4  # At a longer step, MuJoCo's own actuators ring once they saturate.
data, joints, command, terms = mujoco.MjData(model), policy["joints"], policy["command"], policy["observations"]
places, drives = [model.joint(name).id for name in joints], [model.actuator(name).id for name in joints]
scale, limits = (np.array([policy[key][name] for name in joints]) for key in ("action_scale", "target_limits"))
successes = []
for episode in range(100):
    goal = np.random.default_rng(1_000_000 + episode).uniform(*np.transpose(command["ranges"]))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    action = np.zeros(len(joints))
    for _ in range(round(3 / policy["dt"]) + 1):
        mujoco.mj_kinematics(model, data)
        tip = data.body(command["body"])
        error = goal - tip.xpos - tip.xmat.reshape(3, 3) @ command.get("point", [0, 0, 0])
        readings = [q := data.qpos[places], data.qvel[places], data.ctrl[drives] - q, action, error, error, goal]
        parts = []
        for term, reading in zip(terms, readings, strict=True):
            value = (reading - term.get("offset", 0)) * term.get("scale", 1)
            parts.append(np.tanh(value) if term.get("tanh") else value)
        output = network.run(None, {"obs": np.concatenate(parts, dtype=np.float32)[None]})[0][0]
        action = action + policy.get("action_filter", 1) * (output.clip(-1, 1) - action)
        data.ctrl[drives] = np.clip(data.ctrl[drives] + scale * action, *limits.T)
        mujoco.mj_step(model, data, round(policy["dt"] / model.opt.timestep))
    successes.append(np.linalg.norm(error) < 0.05)
print(f"success_rate={np.mean(successes)}")
