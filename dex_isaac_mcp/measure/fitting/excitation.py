"""Writes position commands to play on a real robot, whose log will tell its parameters apart.

Each of three rounds has the same parts, so the held-out end of the log has them all too:

- A slow sweep over the whole span, with pauses. It shows the weight, the encoder's bias, friction and backlash.
- A sine of rising frequency. It shows the inertia, the damping and the delay.
- Short quick moves between holds. They show the stiffness, static friction, and saturation if the speed allows.
"""

import csv
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import WrongStateError, join_names
from dex_isaac_mcp.measure.tools.identify import CommandFile, ExcitedJoint, Identify
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.media.charts import Curves, Line, Panel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import distances_by_joint, drive_efforts, select_joints, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurement
from dex_isaac_mcp.sim.contacts import contact_totals, contacts_loading_joint, describe_contact

FORMAT_VERSION = 1

_HERTZ = 200
_ROUNDS = 3
_REST_SECONDS = 0.5  # At either end.
_AMPLITUDE, _SPEED = 5.0, 20.0  # The defaults, in usual steps and in usual steps per second.
_LIMIT_MARGIN = 0.1  # The share of its range that a joint keeps from its limits, unless it starts nearer.
_CHIRP_HERTZ = (0.4, 5.0)
_HOLD_SECONDS = 0.35
_CORNER_SECONDS = 0.01  # The width of the Gaussian that rounds every corner.
_SHRINK = 0.6
_MOST_TRIES = 10


def write_commands(loaded: Rig, command: Identify, path: Path, progress: Progress) -> tuple[CommandFile, Curves]:
    """Design the commands, narrow them until nothing collides in a simulation, and save them."""
    names = select_joints(loaded, command.joints)
    amplitudes = distances_by_joint(loaded, names, command.amplitude, _AMPLITUDE, "amplitude")
    speeds = distances_by_joint(loaded, names, command.speed, _SPEED, "speed")
    if not loaded.robot.self_collisions:
        message = "self-collisions are off, so commands cannot be checked for the robot hitting itself"
        raise WrongStateError(message, "Call sim_reload with self_collisions=true, and try again.")
    rig = with_fixed_base(loaded)
    times = np.arange(round(command.seconds * _HERTZ) + 1) / _HERTZ
    narrowed: dict[str, None] = {}
    for _ in range(_MOST_TRIES):
        commands = {name: _joint_commands(rig, name, times, amplitudes[name], speeds[name]) for name in names}
        efforts, touching, links = _rehearse(rig, times, commands, progress)
        if not touching:
            break
        amplitudes |= {name: _SHRINK * amplitudes[name] for name in touching}
        narrowed |= dict.fromkeys(touching)
    else:
        message = f"even a very small motion makes {' and '.join(links)} touch, so no commands were written"
        raise WrongStateError(message, "Move the robot to a pose with room around it, or name other `joints`.")

    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", *(f"{name}_cmd" for name in names), "commands_format_version"])
        for row in np.column_stack([times, *commands.values()]):
            writer.writerow([*(f"{number:.7g}" for number in row), FORMAT_VERSION])
    rows = [
        ExcitedJoint(
            joint=name,
            start=round_measurement(values[0]),
            lowest=round_measurement(values.min()),
            highest=round_measurement(values.max()),
            peak_speed=round_estimate(np.abs(np.diff(values)).max() * _HERTZ),
            peak_effort=round_estimate(efforts[rig.index[name]]),
        )
        for name, values in commands.items()
    ]
    result = CommandFile(str(path), _verdict(rig, rows, list(narrowed), rig is not loaded), command.seconds, rows)
    panels = [Panel(name, [Line("command", times, values)], rig.joint(name).unit) for name, values in commands.items()]
    return result, Curves("The commands to play", "seconds", panels, wide_panels=True)


def _joint_commands(rig: Rig, name: str, times: Array, amplitude: float, speed: float) -> Array:
    """One joint's commands. Each joint has its own random choices, so that the joints' effects differ."""
    joint, random = rig.joint(name), np.random.default_rng(rig.index[name])
    start = float(rig.targets[rig.index[name]])
    speed = min(speed, rig.gains.top_speed(name) / 2)
    margin = _LIMIT_MARGIN * (joint.upper - joint.lower) if joint.limited else 0.0
    low = min(max(start - amplitude, joint.lower + margin), start)
    high = max(min(start + amplitude, joint.upper - margin), start)
    middle, half_span = (low + high) / 2, (high - low) / 2

    rest = round(_REST_SECONDS * _HERTZ)
    way_home = min(int(2 * half_span / speed * _HERTZ) + 1, len(times) // 4)
    length = (len(times) - 2 * rest - way_home) // (3 * _ROUNDS)
    part = np.arange(length) / _HERTZ
    half_span = min(half_span, speed * way_home / _HERTZ / 2)
    middle = float(np.clip(middle, start - half_span, start + half_span))
    pieces = [np.full(rest, start)]
    for _ in range(_ROUNDS):
        levels = random.choice([-1, 1]) * np.array([0, 1, 1, 0.1, 0.1, -1, -1, -0.8, -0.8, 0])
        corners = part[-1] * np.array([0, 0.18, 0.25, 0.42, 0.48, 0.68, 0.75, 0.8, 0.85, 1])
        sweep = np.interp(part, corners, levels)
        hertz = np.geomspace(*_CHIRP_HERTZ, length) * random.uniform(0.8, 1.2)
        envelope = np.minimum(0.8, speed / (2 * np.pi * hertz * half_span + 1e-12))
        chirp = envelope * np.sin(2 * np.pi * np.cumsum(hertz) / _HERTZ)
        holds = np.repeat(random.uniform(-0.4, 0.4, length), round(_HOLD_SECONDS * _HERTZ))[:length]
        pieces += [middle + half_span * piece for piece in (sweep, chirp, holds)]
    wanted = np.concatenate([*pieces, np.full(len(times), start)])[: len(times)]

    commands = np.empty(len(times))
    position = start
    for step, goal in enumerate(wanted.tolist()):
        position = commands[step] = position + min(max(goal - position, -speed / _HERTZ), speed / _HERTZ)
    return np.asarray(gaussian_filter1d(commands, _CORNER_SECONDS * _HERTZ, mode="nearest"))


def _rehearse(
    rig: Rig, times: Array, commands: dict[str, Array], progress: Progress
) -> tuple[Array, list[str], list[str]]:
    """Play the commands as a trial, as far as the first contact that one of their joints feels.

    Returns:
        The largest effort of each joint, the joints that felt a contact, and the links of that contact.
    """
    dt = rig.setup.dt
    steps = rig.steps_in(times[-1])
    progress.expect(progress.done + steps, "rehearsing the commands")
    peak = np.zeros(len(rig.index))
    with rig.trial():
        for step in range(steps):
            rig.set_targets({name: float(np.interp(step * dt, times, values)) for name, values in commands.items()})
            peak = np.maximum(peak, np.abs(drive_efforts(rig, rig.record(1, progress))[0]))
            if contact_totals(rig) and (
                felt := {name: each for name in commands if (each := contacts_loading_joint(rig, name))}
            ):
                return peak, list(felt), describe_contact(rig, next(iter(felt.values()))[0]).links
    return peak, [], []


def _verdict(rig: Rig, rows: list[ExcitedJoint], narrowed: list[str], is_hung: bool) -> str:
    sentences = [
        "Bring the real robot slowly to each joint's `start`, and fix its base as it is here"
        + (", with its limbs in the air." if is_hung else "."),
        f"Send the rows as position commands at {_HERTZ} Hz. Log them with the measured positions, as `JOINT_pos`, and "
        "give that log to sim_identify.",
        "In a simulation with the present gains, nothing collided. That covers only the shapes and props of this "
        "scene, and no cables, so play it first with a hand on the stop button.",
    ]
    sentences += sentence_listing(
        "These pairs of links are set to pass through each other, so they were not checked",
        (" and ".join(pair) for pair in dict.fromkeys(rig.setup.model.overlapping + rig.setup.solver.filtered_pairs)),
        most=4,
    )
    if narrowed:
        sentences.append(f"To avoid a collision, these joints move less far than asked: {join_names(narrowed, 6)}.")
    sentences += sentence_listing(
        "These joints reached their effort limits in the simulation",
        (row.joint for row in rows if row.peak_effort >= 0.99 * rig.gains.holding_limit(row.joint)),
        "That lets a fit find the limit. If the real ones must not, lower `speed`.",
    )
    return " ".join(sentences)
