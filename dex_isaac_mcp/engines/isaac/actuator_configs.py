"""Writes the drives and their motors as the source of Isaac Lab's actuator configs, and says what is lost."""

from collections.abc import Mapping
from typing import NamedTuple

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.engines.isaac.staging import NO_LIMIT
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.dynamics import dynamics_of, free_inertias

_IMPLICIT, _DC_MOTOR, _DELAYED = "ImplicitActuatorCfg", "DCMotorCfg", "DelayedPDActuatorCfg"
_GROUP_NAMES = {_IMPLICIT: "joints", _DC_MOTOR: "dc_motors", _DELAYED: "delayed"}
_NO_COUNTERPART = ("backlash", "control_hz", "encoder_step", "gravity_compensation")
# Isaac Lab 3.0's names for the limits of the solver and of the motor's model, with those of 2.3.
_KEYS_IN_2_3 = {
    "joint_effort_limit": "effort_limit_sim",
    "joint_velocity_limit": "velocity_limit_sim",
    "actuator_effort_limit": "effort_limit",
    "actuator_velocity_limit": "velocity_limit",
}


class ActuatorGroup(NamedTuple):
    """One entry of an `ArticulationCfg`'s `actuators`: the class that it uses, and its lines."""

    config_class: str
    source: str


class _Kind(NamedTuple):
    """What the joints of one group have in common. Isaac Lab takes only one stall torque or delay for a group."""

    config_class: str
    stall_torque: float = 0.0
    delay_steps: int = 0


def actuator_groups(setup: Setup, gains: Gains, names: Mapping[str, str], is_3: bool) -> list[ActuatorGroup]:
    """Group the joints by the config that comes nearest to their motors.

    Args:
        names: Each joint's name in Isaac Lab.
        is_3: Whether to write for Isaac Lab 3.0. If not, it is for 2.3.
    """
    kinds = {joint.name: _kind_of(gains, joint.name, setup.dt) for joint in setup.model.movable}
    groups: list[ActuatorGroup] = []
    for kind in dict.fromkeys(kinds.values()):
        joints = [joint for joint in setup.model.movable if kinds[joint.name] == kind]
        is_dc_motor = kind.config_class == _DC_MOTOR
        rows = []
        for joint in joints:
            effort = gains.effort[joint.name] if is_dc_motor else gains.holding_limit(joint.name)
            row = {
                "stiffness": gains.stiffness[joint.name],
                "damping": gains.damping[joint.name],
                "joint_effort_limit": effort,
                "joint_velocity_limit": gains.velocity[joint.name],
                "armature": joint.armature,
            }
            if kind.config_class != _IMPLICIT:
                row["actuator_effort_limit"] = effort
            if is_dc_motor:
                row["actuator_velocity_limit"] = gains.no_load_speed[joint.name]
            if not is_3:  # 3.0 reads the joints' own friction from the USD. Since Isaac Sim 5.0, it is an effort.
                row = {_KEYS_IN_2_3.get(key, key): value for key, value in row.items()}
                row |= {
                    "friction": joint.friction,
                    "dynamic_friction": joint.friction,
                    "viscous_friction": joint.damping,
                }
            rows.append(row)
        members = [names[joint.name] for joint in joints]
        arguments = {"joint_names_expr": repr([".*"] if len(joints) == len(kinds) else members)}
        for key in rows[0]:
            arguments[key] = python_table({name: row[key] for name, row in zip(members, rows, strict=True)}, 12)
        if is_dc_motor:
            arguments["saturation_effort"] = repr(kind.stall_torque)
        if kind.delay_steps:
            arguments["min_delay"] = arguments["max_delay"] = repr(kind.delay_steps)
        earlier = sum(group.config_class == kind.config_class for group in groups)
        title = _GROUP_NAMES[kind.config_class] + (f"_{earlier + 1}" if earlier else "")
        lines = [f"            {key}={value}," for key, value in arguments.items()]
        source = "\n".join([f'        "{title}": {kind.config_class}(', *lines, "        ),"])
        groups.append(ActuatorGroup(kind.config_class, source))
    return groups


def actuator_warnings(setup: Setup, gains: Gains) -> list[str]:
    """Say which motor parameters the configs leave out, and where Isaac Lab's own motors will behave differently."""
    dt = setup.dt
    kinds = {joint.name: _kind_of(gains, joint.name, dt) for joint in setup.model.movable}
    warnings = []
    if lost := [parameter for parameter in gains.motor_parameters() if parameter in _NO_COUNTERPART]:
        warnings.append(
            f"Isaac Lab's actuators have no counterpart for these, so they are left out: {join_names(lost)}."
        )
    if both := [name for name, kind in kinds.items() if kind.config_class == _DC_MOTOR and gains.value("delay", name)]:
        warnings.append(
            "No actuator of Isaac Lab has both a torque-speed curve and a delay, so the delay is left out for "
            f"{join_names(both, 4)}."
        )
    if any(kind.delay_steps for kind in kinds.values()):
        warnings.append(f"The delay is written in physics steps of {dt:.4g} s. With another step, change it.")
    dynamics = dynamics_of(setup.model)
    inertias = free_inertias(dynamics.mass_matrix(dynamics.link_poses(setup.start)))
    ringing = [
        name
        for (name, kind), inertia in zip(kinds.items(), inertias, strict=True)
        if kind.config_class != _IMPLICIT and dt * (gains.damping[name] + dt * gains.stiffness[name] / 2) > inertia
    ]
    if ringing:
        warnings.append(
            f"Isaac Lab works out these motors' efforts once in each step. At a step of {dt:.4g} s, these joints are "
            f"too light for their gains, and will ring there: {join_names(ringing, 4)}. Use a smaller step, or set "
            "their armature."
        )
    return warnings


def python_table(values: Mapping[str, float], indent: int) -> str:
    """Write numbers by joint as a Python dict, for a line that is indented by this many spaces."""
    rows = (
        f'{" " * (indent + 4)}"{joint}": {significant(min(value, NO_LIMIT), 7)!r},' for joint, value in values.items()
    )
    return "\n".join(["{", *rows, " " * indent + "}"])


def _kind_of(gains: Gains, joint: str, dt: float) -> _Kind:
    stall, slope = gains.torque_speed_line(joint)
    if slope:
        return _Kind(_DC_MOTOR, stall_torque=stall)
    if steps := round(gains.value("delay", joint) / dt):
        return _Kind(_DELAYED, delay_steps=steps)
    return _Kind(_IMPLICIT)
