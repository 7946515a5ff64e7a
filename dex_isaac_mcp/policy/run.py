"""Runs a policy in a worker, on an embedded engine."""

import logging
from pathlib import Path

from dex_isaac_mcp.config.robot import config_text
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import set_up_robot
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.host.requests import RobotForDaemon, RobotRequest, RunRequest
from dex_isaac_mcp.policy.rollout import Rollout
from dex_isaac_mcp.policy.run_report import report_run, robot_warnings
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.tools.run import PolicyRun, RunPolicy
from dex_isaac_mcp.robot.files import relocate_config
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import Settings

log = logging.getLogger(__name__)


def run_request(request: RunRequest) -> PolicyRun:
    """The worker's entry point."""
    return run_policy(request.command, Settings.from_env())


def run_policy(command: RunPolicy, settings: Settings) -> PolicyRun:
    """Load a policy and its robot in this process, and run it."""
    file = PolicyFile.open(str(command.policy), settings)
    robot = set_up_robot(file.read_robot(command.engine or "mujoco"), file.config, settings)
    policy = Policy(file.config, file.network, robot.start)
    rig = new_scene(file, robot).rig
    controller = PolicyController(policy, rig, policy.checked_command(command.command))
    rollout = Rollout(rig, controller, command.seconds, command.clip).run(Progress())
    if command.clip:
        log.info("drawing the clip")
    return report_run(rollout, file.name, settings, robot_warnings(robot, rig, file.config))


def write_robot(request: RobotRequest) -> RobotForDaemon:
    """Check a policy, and write the robot JSON with which a daemon starts as the policy needs it."""
    settings = Settings.from_env()
    file = PolicyFile.open(str(request.command.policy), settings)
    source = file.read_robot()
    robot = set_up_robot(source, file.config, settings)
    Policy(file.config, file.network, robot.start).checked_command(request.command.command)
    path = Path(request.path)
    path.write_text(config_text(relocate_config(source, robot.config, path.parent)), "utf-8")
    return RobotForDaemon(robot.setup.dt, robot.setup.ground)
