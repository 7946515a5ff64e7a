"""A user's program for the first release, which uses each import that its manual offered. It never changes.

It runs in an empty ISAAC_MCP_HOME, and prints `ok` if every step did what that manual says.
"""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch

import dex_isaac_mcp
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.gym import ROBOT_ID, GymMCPClient, GymMCPVectorEnv
from dex_isaac_mcp.gym import errors as env_errors
from dex_isaac_mcp.gym.robot import RobotEnv
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.live.envs.base import EnvAdapter, Ground, Probe
from dex_isaac_mcp.live.knobs import NEXT_STEP, Knob, walk
from dex_isaac_mcp.live.learners.base import Learner
from dex_isaac_mcp.media.scene import Part, Scene
from dex_isaac_mcp.protocol import Client, ProtocolError
from dex_isaac_mcp.settings import Settings

ENV_ERRORS = """BadSettingError BadActionError ResetNeededError UnknownEnvError MissingExtraError KeyRefusedError
    TooLargeError ServerFullError NotSupportedError EnvGoneError NetworkError TimedOutError"""


def error_of(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{function} raised no {kind.__name__}")


def drive_the_simulator(host):
    assert error_of(ProtocolError, Client().call, "step").code == "daemon_down"
    host.call("sim_up", robot="arm")
    try:
        assert error_of(WorkbenchError, host.call, "sim_set_pose", name="absent").code == "not_found"
        host.request("sim_step", {"n": 5}, on_progress=print, cancel=threading.Event())
        with Client() as client:
            client.call("set_targets", positions={"yaw": 0.5})
            client.request("step", {"n": 240})
            assert abs(client.call("get_joint_state")["pos"][0] - 0.5) < 0.01
        with gymnasium.make(ROBOT_ID) as env:
            assert isinstance(env.unwrapped, RobotEnv)
            env.reset()
            assert "joint_pos" in env.step(np.zeros(4, np.float32))[0]
    finally:
        host.call("sim_down")


def step_gymnasium():
    assert all(issubclass(getattr(env_errors, name), env_errors.EnvError) for name in ENV_ERRORS.split())
    with GymMCPClient("CartPole-v1") as env:
        error_of(env_errors.ResetNeededError, env.step, 0)
        env.reset(seed=0)
        assert env.step(0)[1] == 1
    with GymMCPVectorEnv("CartPole-v1", 2) as envs:
        assert envs.reset(seed=0)[0].shape == (2, 4)


@dataclass
class Config:
    gravity: float = 9.81


class OwnEnv:
    def __init__(self):
        self.config, self.wind, self.pushes = Config(), 0.0, []

    def reset(self):
        return np.zeros((2, 1))

    def step(self, actions):
        return np.zeros((2, 1)), np.ones(2), np.zeros(2, bool), {}

    def close(self):
        pass


class OwnAdapter(EnvAdapter):
    name = "mine"

    def outcome(self, result):
        _, rewards, dones, info = result
        return rewards, dones, dones, info

    def knobs(self):
        yield from walk(self.env, "config", "env", NEXT_STEP)
        yield Knob("env.wind", lambda: self.env.wind, lambda value: setattr(self.env, "wind", value), NEXT_STEP)

    def probe(self, index):
        return Probe({"joint_names": ["hinge"]}, {"joint_pos": lambda: np.zeros(1)})

    def camera(self, index):
        triangle = Part(0, np.eye(3, dtype="f4"), np.array([[0, 1, 2]]), (1, 0, 0))
        scene = Scene((triangle,), True)
        return lambda: (scene, np.eye(4)[None])

    def ground(self):
        return Ground([0, 0], None)


class OwnLearner(Learner):
    name = "mine"

    def __init__(self):
        self.policy = torch.nn.Linear(1, 1)

    def parts(self):
        return {"policy": self.policy}

    def hook(self, session):
        self.session = session

    def save(self, folder):
        if folder is None:
            return None
        torch.save(self.policy.state_dict(), folder / "policy.pt")
        return folder / "policy.pt"


def steer_a_training(host):
    folder = Path(os.environ["ISAAC_MCP_HOME"], "logs", "mine")
    env, learner, answers = OwnEnv(), OwnLearner(), {}
    dex_isaac_mcp.wrap(OwnAdapter(env, num_envs=2, step_seconds=0.02), folder)
    env.attach_runner(learner)
    env.register_command("push", lambda newtons: env.pushes.append(newtons))

    def steer():
        run = {"run_name": str(folder)}
        while not (folder / "live" / "status.json").exists():
            time.sleep(0.01)
        try:
            host.call("live_set", knobs={"env.gravity": 1.62, "env.wind": 3}, why="The Moon.", **run)
            host.call("live_control", action="call", name="push", args={"newtons": 50}, why="A shove.", **run)
            answers["look"] = host.call("live_look", **run)
        finally:
            host.call("live_control", action="stop", **run)

    def train():
        while agent.is_alive():
            env.step(np.zeros((2, 1)))
            learner.session.iterated({"loss": 0.0})
            agent.join(0.01)

    agent = threading.Thread(target=steer)
    env.reset()
    learner.session.begin()
    env.step(np.zeros((2, 1)))
    agent.start()
    error_of(dex_isaac_mcp.TrainingStopped, train)
    env.close()
    agent.join()
    assert (env.config.gravity, env.wind, env.pushes) == (1.62, 3, [50])
    assert answers["look"]["png_base64"]
    assert list(folder.rglob("policy.pt"))


if __name__ == "__main__":
    workbench = Host(Settings.from_env())
    drive_the_simulator(workbench)
    step_gymnasium()
    steer_a_training(workbench)
    print("ok")
