"""Event terms. Each changes the envs `env_ids`. A range is (low, high), and is drawn from uniformly.

Those that change the model work only on the batch, so give their terms `randomizes=True`.
"""

import numpy as np

from dex_isaac_mcp.config.policy import Interval
from dex_isaac_mcp.control.rotations import turned_about_z
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.simulation.batch import BatchSimulation


def reset_joints_by_offset(env: TaskEnv, env_ids: Array, position_range: Interval) -> None:
    """Start each joint that the actions move this far from its default position, in rad or m, within its limits."""
    places = np.ix_(env_ids, env.actions.joint_ids)
    positions = env.sim.joint_pos[places]
    env.sim.joint_pos[places] = (positions + env.rng.uniform(*position_range, positions.shape)).clip(
        *env.actions.ranges
    )


def reset_root_state_uniform(env: TaskEnv, env_ids: Array, yaw_range: Interval, velocity_range: Interval) -> None:
    """Start the base turned by this much, in rad, and moving along x and along y at this speed, in m/s."""
    sim = env.sim
    sim.root_pose[env_ids, 3:] = turned_about_z(sim.root_pose[env_ids, 3:], env.rng.uniform(*yaw_range, len(env_ids)))
    sim.root_vel[env_ids, :2] = env.rng.uniform(*velocity_range, (len(env_ids), 2))


def push_by_setting_velocity(env: TaskEnv, env_ids: Array, velocity_range: Interval) -> None:
    """Add this much to the base's velocity along x and along y, in m/s."""
    env.sim.root_vel[env_ids, :2] += env.rng.uniform(*velocity_range, (len(env_ids), 2))


def randomize_rigid_body_mass(env: TaskEnv, env_ids: Array, scale_range: Interval) -> None:
    """Scale the mass and the inertia of each body by its own factor."""
    sim = _batch(env)
    factors = env.rng.uniform(*scale_range, (len(env_ids), sim.model.nbody))
    sim.expand("body_mass")[env_ids] = sim.model.body_mass * factors
    sim.expand("body_inertia")[env_ids] = sim.model.body_inertia * factors[..., None]
    sim.batch.set_const(env_ids)


def randomize_rigid_body_com(env: TaskEnv, env_ids: Array, com_range: Interval, body: str | None = None) -> None:
    """Move the centre of mass of a link or a prop by this much along each axis, in m. By default it is the base's."""
    sim = _batch(env)
    index = sim.body_id(body or env.scene.setup.model.links[0].name)
    sim.expand("body_ipos")[env_ids, index] = sim.model.body_ipos[index] + env.rng.uniform(
        *com_range, (len(env_ids), 3)
    )
    sim.batch.set_const(env_ids)


def randomize_friction(env: TaskEnv, env_ids: Array, friction_range: Interval) -> None:
    """Give all of an env's contacts one friction coefficient from this range."""
    _batch(env).expand("geom_friction")[env_ids, :, 0] = env.rng.uniform(*friction_range, (len(env_ids), 1))


def randomize_actuator_gains(env: TaskEnv, env_ids: Array, stiffness_range: Interval, damping_range: Interval) -> None:
    """Scale each drive's stiffness and damping by its own factors."""
    shape = len(env_ids), len(env.sim.joint_names)
    _batch(env).scale_gains(env_ids, env.rng.uniform(*stiffness_range, shape), env.rng.uniform(*damping_range, shape))


def randomize_actuator_delay(env: TaskEnv, env_ids: Array, delay_range: Interval) -> None:
    """Delay all of an env's commands by this much more than the robot's own delay, in s, up to 0.1."""
    _batch(env).add_delay(env_ids, env.rng.uniform(*delay_range, len(env_ids)))


def _batch(env: TaskEnv) -> BatchSimulation:
    if not isinstance(env.sim, BatchSimulation):
        raise UnsupportedError("only the batch can randomise a model", "Give the event's term randomizes=True.")
    return env.sim
