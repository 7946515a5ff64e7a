"""Says in words how far a fit can be trusted, and why a poor one is poor."""

from collections.abc import Mapping, Sequence

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.measure.fitting.estimate import Estimate, Replayed
from dex_isaac_mcp.measure.fitting.parameters import LARGEST_BIAS, LONGEST_DELAY
from dex_isaac_mcp.measure.tools.identify import FittedJoint
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.rig import Rig

_POOR_FIT = 0.1  # An error, as a fraction of the standard deviation of the joint's position.
_MUCH_WORSE = 2  # In multiples of the fit's own error.
_FAR_ABOVE_NOISE = 3
_LEAST_RESPONSE = 0.02  # The measured motion over the commanded one.
_LOOSE_STIFFNESS = 0.1  # A standard error, as a fraction of the value.
_LEAST_LEAD_SECONDS = 0.03  # A log may well have each command a row or two late.
_MOST_LISTED = 4
_NOT_SIMULATED = ("encoder_bias", "load_friction", "static_friction", "friction_slope")


def is_poor(estimate: Estimate, error: float) -> bool:
    """Whether a fit with this error, on data that it has not seen, is not to be acted on."""
    return error > _poor_error(estimate) or _hardly_moves(estimate) or _has_longest_delay(estimate)


def _hardly_moves(estimate: Estimate) -> bool:
    tracks = [replayed.track for replayed in estimate.replays]
    return all(
        track.measured.values.std()
        <= max(_FAR_ABOVE_NOISE * track.noise, _LEAST_RESPONSE * track.commanded.values.std())
        for track in tracks
    )


def _ends_still(replayed: Replayed, held_out: float) -> bool:
    track = replayed.track
    end = track.measured.values[track.is_held_out(held_out)]
    return bool(end.std() <= max(_FAR_ABOVE_NOISE * track.noise, _LEAST_RESPONSE * track.measured.values.std()))


def _has_longest_delay(estimate: Estimate) -> bool:
    return "delay" in estimate.errors and estimate.values["delay"] > 0.98 * LONGEST_DELAY


def _poor_error(estimate: Estimate) -> float:
    """The error from which a fit is poor. It is large beside both the joint's motion and its sensor's noise."""
    tracks = [replayed.track for replayed in estimate.replays]
    motion = float(np.concatenate([track.measured.values for track in tracks]).std())
    return max(_POOR_FIT * motion, 1.5 * _noise(estimate))


def _noise(estimate: Estimate) -> float:
    return max(replayed.track.noise for replayed in estimate.replays)


def fit_verdict(rig: Rig, rows: list[FittedJoint], estimates: Mapping[str, Estimate], held_out: float) -> str:
    """Say how much the fit helps, and then each reason to doubt it."""
    poor: dict[str, list[str]] = {}
    for row in rows:
        if row.fit_quality == "poor":
            poor.setdefault(_why_poor(row, estimates[row.joint], held_out), []).append(row.joint)
    sentences = [
        f"The fit is poor for {join_names(names, _MOST_LISTED)}, so do not act on those values. {why}"
        for why, names in poor.items()
    ]
    sentences += _describe_errors(rig, rows)
    good = [row for row in rows if row.fit_quality == "good"]
    sentences += sentence_listing(
        "These joints stand still throughout the held-out end of a log, which flatters their error",
        (row.joint for row in good if any(_ends_still(each, held_out) for each in estimates[row.joint].replays)),
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "The friction of these joints varies, and `robot_json` has its mean over the logs",
        (row.joint for row in good if row.load_friction or row.friction_slope),
        most=_MOST_LISTED,
    )
    sentences += _describe_undetermined(good)
    sentences += sentence_listing(
        "The stiffness of these joints is uncertain by more than 10%",
        (row.joint for row in good if row.uncertainty.get("stiffness", 0) > _LOOSE_STIFFNESS * row.stiffness),
        "Positions give the gains only in proportion to the model's masses. If you know the commanded gains, give them "
        "in `known`.",
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "The encoder bias of these joints is at the most that a fit allows",
        (row.joint for row in rows if _has_largest_bias(rig, row)),
        "More likely their links' masses or centres are off in the model, or the base was not mounted as it is here.",
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "For these joints the error is still well above the sensor's noise, so their `effects` may stand in for "
        "something that no model has",
        (
            row.joint
            for row in good
            if row.effects and row.error_after > _FAR_ABOVE_NOISE * _noise(estimates[row.joint])
        ),
        "Confirm a backlash or a saturation on the robot before you act on it.",
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "The fit assumes that the controller does not compensate gravity for these joints",
        (
            row.joint
            for row in rows
            if "stiffness" in row.uncertainty and not estimates[row.joint].values["gravity_compensation"]
        ),
        'If it does, their gains are too high, so give {"gravity_compensation": 1} in `known`.',
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "The log shows no limit on these joints, and needs more effort than their present limits give",
        (
            row.joint
            for row in good
            if not {"effort", "stall_torque"} & row.uncertainty.keys()
            and max(each.peak_effort for each in estimates[row.joint].replays) > rig.gains.holding_limit(row.joint)
        ),
        "Raise those in the robot JSON.",
        most=_MOST_LISTED,
    )
    sentences.append("The values hold for the speeds and loads in the logs, with the base fixed and nothing touched.")
    return " ".join(sentences)


def _describe_errors(rig: Rig, rows: list[FittedJoint]) -> list[str]:
    worst_first = sorted(rows, key=lambda row: -row.error_after / USUAL_STEP[rig.joint(row.joint).unit])
    units = {row.joint: rig.joint(row.joint).unit for row in rows}
    sentences = sentence_listing(
        "On the held-out end of the log, the fit changes the RMS position error",
        (f"{row.joint} from {row.error_before:g} to {row.error_after:g} {units[row.joint]}" for row in worst_first),
        most=_MOST_LISTED,
    )
    sentences += sentence_listing(
        "On the `check` logs, the error is",
        (f"{row.joint} {row.error_check:g} {units[row.joint]}" for row in worst_first if row.error_check is not None),
        most=_MOST_LISTED,
    )
    worse = [row for row in worst_first if (row.error_simulated or 0) > _MUCH_WORSE * row.error_after]
    advice = "A smaller --dt, in the `extra_args` of sim_up, removes the part that the time step causes."
    if left_out := [name for name in _NOT_SIMULATED if any(getattr(row, name) for row in worse)]:
        advice += f" The rest is because the simulator has no {join_names(left_out)}."
    sentences += sentence_listing(
        f"With `robot_json` in this simulator, at its time step of {rig.setup.dt:.3g} s, the error is larger",
        (f"{row.joint} {row.error_simulated:g} {units[row.joint]}" for row in worse),
        advice,
        most=_MOST_LISTED,
    )
    return sentences


def _describe_undetermined(rows: list[FittedJoint]) -> list[str]:
    joints_by_group: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        for group in row.inseparable:
            joints_by_group.setdefault(tuple(group), []).append(row.joint)
    alone: dict[str, list[str]] = {}  # The parameters that are in no group, by the joints that they are loose for.
    sentences = []
    for parameters, names in sorted(joints_by_group.items(), key=lambda item: -len(item[1]))[:_MOST_LISTED]:
        joints = join_names(names, _MOST_LISTED)
        if len(parameters) == 1:
            alone.setdefault(joints, []).append(parameters[0])
        else:
            listed = _listed(parameters, "and")
            sentences.append(f"This log cannot separate the {listed} of {joints}: they can compensate for each other.")
    sentences += [
        f"This log does not determine the {_listed(each, 'or')} of {joints}." for joints, each in alone.items()
    ]
    if sentences:
        sentences.append("Give what you know in `known`, or record the motion that `write_commands` makes.")
    return sentences


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]


def _has_largest_bias(rig: Rig, row: FittedJoint) -> bool:
    largest = LARGEST_BIAS * USUAL_STEP[rig.joint(row.joint).unit]
    return "encoder_bias" in row.uncertainty and abs(row.encoder_bias or 0) > 0.98 * largest


def _why_poor(row: FittedJoint, estimate: Estimate, held_out: float) -> str:
    """The likeliest reason. The log itself is blamed only where no drive could have made it."""
    replays = estimate.replays
    if _hardly_moves(estimate):
        return (
            "The measured position hardly moves, although the command does. Check that the drive was on and its brake "
            "off, and that the column is this joint's, or record larger moves."
        )
    lag, correlation = _lag_and_correlation(replays[0])
    if correlation < -0.5:
        return "The joint moves against its command, so one of the two columns probably has the opposite sign."
    if lag < -_LEAST_LEAD_SECONDS and correlation > 0.5:
        return f"The joint moves {-lag:.2g} s before its command does, so the two columns are probably swapped."
    if _has_longest_delay(estimate):
        return f"Its delay is at the limit of {LONGEST_DELAY:g} s. Check that both columns use the same clock."
    errors = np.concatenate([each.after - each.track.measured.values for each in replays])
    is_fitted = np.concatenate([~each.track.is_held_out(held_out) for each in replays])
    if np.sqrt(np.mean(errors[is_fitted] ** 2)) > _poor_error(estimate):
        return (
            "No model follows even the fitted part of the log, so the robot does something that they all lack: its "
            "controller may have an integral term or a motion profile, a link may flex, or it touched something. A "
            "wrong value in `known`, or wrong masses or mounting in the model, would do the same."
        )
    where = "held-out end" if row.error_after > _poor_error(estimate) else "`check` logs"
    return (
        f"The model follows the fitted part, but not the {where}. There the joint moves faster or under another load "
        "than it was fitted for, it has other gains, or it sticks or slips by chance. "
        "Fit more logs, with such motion early in them."
    )


def _lag_and_correlation(replayed: Replayed) -> tuple[float, float]:
    """The shift in seconds at which the measured velocity is most like the commanded one, and the positions' match."""
    track = replayed.track
    times = np.arange(len(track.position)) * track.dt
    commanded = np.interp(times, track.commanded.times, track.commanded.values)
    count = 2 * len(times)
    spectrum = np.fft.rfft(np.diff(track.position), count) * np.fft.rfft(np.diff(commanded), count).conj()
    shift = int(np.argmax(np.fft.irfft(spectrum, count)))
    with np.errstate(all="ignore"):
        correlation = float(np.corrcoef(commanded, track.position)[0, 1])
    return (shift if shift < len(times) else shift - count) * track.dt, correlation
