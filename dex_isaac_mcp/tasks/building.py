"""Puts a task's terms on a simulation: on the batch to train, or on an engine to evaluate."""

import math

from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp.events import randomize_actuator_delay
from dex_isaac_mcp.tasks.policy_interface import action_scales, control_period
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.simulation.base import unlisted_sensor
from dex_isaac_mcp.tasks.simulation.batch import BatchSimulation
from dex_isaac_mcp.tasks.simulation.engine import CreateEngine, EngineSimulation


def batch_env(
    config: TaskConfig,
    scene: TaskScene,
    num_envs: int,
    *,
    threads: int = 0,
    is_evaluating: bool = False,
    env_class: type[TaskEnv] = TaskEnv,
) -> TaskEnv:
    """Make the envs that a task trains in. Unless they are for an evaluation, each resets itself when it ends.

    Args:
        threads: With 0, there is one for each core.
    """
    options = config.env
    period = control_period(config, scene)
    substeps = math.ceil(period / (options.batch_dt or options.dt) - 1e-6)
    has_delay = options.randomize and any(event.func is randomize_actuator_delay for event in config.events.values())
    sim = BatchSimulation(
        scene,
        num_envs,
        period / substeps,
        action_scales(config, scene),
        simple_colliders=options.colliders == "simple",
        sensors=_listed_sensors(config, scene),
        has_delay=has_delay,
        threads=threads,
    )
    return env_class(config, sim, is_randomized=options.randomize, is_evaluating=is_evaluating)


def engine_env(
    config: TaskConfig, scene: TaskScene, create: CreateEngine, env_class: type[TaskEnv] = TaskEnv
) -> TaskEnv:
    """Make one env on an engine, with the robot as its JSON has it and nothing randomised but the start."""
    return env_class(config, EngineSimulation(scene, create, _listed_sensors(config, scene)), is_evaluating=True)


def _listed_sensors(config: TaskConfig, scene: TaskScene) -> list[Sensor]:
    readable = {sensor.name: sensor for sensor in scene.setup.model.sensors if sensor.kind != "camera"}
    if missing := [name for name in config.sensors if name not in readable]:
        raise unlisted_sensor(missing[0], scene)
    return [readable[name] for name in config.sensors]
