"""Logs of a geared servo with known parameters, from plain MuJoCo. It shares no code or equation with our own motors.

The rotor and the link are two bodies, and the backlash is a real joint between them, with hard stops. The controller
runs at 5 kHz on the rotor's angle, and the log has the link's.
"""

from pathlib import Path

import mujoco
import numpy as np

from dex_isaac_mcp.models.transforms import Array

_STEP = 2e-4
_LOG_EVERY = 25  # Steps, which makes 200 Hz.
_LINK = '<inertial><origin xyz="0 0 -0.12"/><mass value="0.8"/><inertia ixx="1e-3" iyy="1e-3" izz="1e-3"/></inertial>'
URDF = f"""<robot name="servo"><link name="base"/><link name="arm">{_LINK}</link>
  <joint name="servo" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="10" velocity="40"/></joint></robot>"""
_MJCF = """<mujoco><compiler angle="radian"/><option timestep="{step}" integrator="implicitfast"/><worldbody>
  <body><joint name="rotor" axis="0 1 0"/><inertial pos="0 0 0" mass="1e-3" diaginertia="2e-4 2e-4 2e-4"/>
    <body><inertial pos="0 0 -0.12" mass="0.8" diaginertia="1e-3 1e-3 1e-3"/>
      <joint name="play" axis="0 1 0" range="-{half_play} {half_play}"
        solreflimit="0.001 1" solimplimit="0.999 0.999 0.001"/>
    </body></body></worldbody>
  <tendon><fixed frictionloss="{friction}" solreffriction="0.001 1" solimpfriction="0.999 0.999 0.001">
    <joint joint="rotor" coef="1"/><joint joint="play" coef="1"/></fixed></tendon></mujoco>"""


def draw_servo(random: np.random.Generator) -> dict[str, float]:
    """Draw the true parameters, under the names that sim_identify gives them."""
    stiffness = random.uniform(5, 15)
    return {
        "stiffness": stiffness,
        "damping": stiffness * random.uniform(0.02, 0.05),
        "friction": random.uniform(0.02, 0.08),
        "delay": round(random.uniform(0.008, 0.04) / _STEP) * _STEP,
        "effort": random.uniform(1.0, 1.6),
        "backlash": random.uniform(0.01, 0.04),
    }


def write_log(path: Path, true: dict[str, float], commands: Array, noise: float, random: np.random.Generator) -> None:
    """Play position commands, which are 5 ms apart, and save them with the link's angle and this much noise in rad."""
    model = mujoco.MjModel.from_xml_string(_MJCF.format(step=_STEP, half_play=true["backlash"] / 2, **true))
    data = mujoco.MjData(model)
    position, velocity, applied = data.qpos, data.qvel, data.qfrc_applied
    late = round(true["delay"] / _STEP)
    arriving = np.concatenate([np.full(late, commands[0]), np.repeat(commands, _LOG_EVERY)]).tolist()
    measured = []
    for step in range(len(commands) * _LOG_EVERY):
        if step % _LOG_EVERY == 0:
            measured.append(position.sum())
        demand = true["stiffness"] * (arriving[step] - position[0]) - true["damping"] * velocity[0]
        # The rotor is too light for an explicit damper, so its share is taken at the end of the step.
        model.dof_damping[0] = true["damping"] if abs(demand) < true["effort"] else 0
        applied[0] = min(max(demand, -true["effort"]), true["effort"]) + model.dof_damping[0] * velocity[0]
        mujoco.mj_step(model, data)
    times = np.arange(len(commands)) * _STEP * _LOG_EVERY
    columns = np.column_stack([times, commands, measured + random.normal(0, noise, len(commands))])
    np.savetxt(path, columns, "%.6f", ",", header="time,servo_cmd,servo_pos", comments="")
