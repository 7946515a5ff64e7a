"""From the tracks of one joint, or of several like joints, to their values, uncertainties and errors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.measure.fitting.fit import Fit, Fitter
from dex_isaac_mcp.measure.fitting.parameters import EFFECTS, PLAIN, Values, as_columns
from dex_isaac_mcp.measure.fitting.selection import ModelSearch
from dex_isaac_mcp.measure.fitting.simulator import Simulator
from dex_isaac_mcp.measure.fitting.tracks import Track
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress

_UNDETERMINED = 0.3  # A standard error, in coordinates, from which a parameter counts as not determined.
_STRONG_CORRELATION = 0.9
_NO_LIMIT = 1e12


class Group(NamedTuple):
    """Joints that share their values, and what is asked for them.

    Attributes:
        tracks: One for each joint in each log that moves it.
        coarse: The same with a longer time step.
        redrawn: The coarse ones for some models whose masses are a little different.
        present: Each joint's values in the simulator.
        known: Those that the user gave. They are the same for all the joints.
        fit: The parameters that the user wants fitted. If there are none, a model is chosen.
    """

    tracks: list[Track]
    coarse: list[Track]
    redrawn: list[list[Track]]
    present: dict[str, Values]
    known: dict[str, Values]
    fit: Sequence[str]
    held_out: float


class Replayed(NamedTuple):
    """One track, and the positions at its measurements' times with the present values and with the fitted ones.

    Attributes:
        frictions: What dry friction could hold at each of those times, with the fitted values.
        peak_effort: The drive's largest effort, with those.
    """

    track: Track
    before: Array
    after: Array
    frictions: Array
    peak_effort: float


class Estimate(NamedTuple):
    """One joint's fit.

    Attributes:
        errors: The standard error of each parameter that was fitted.
        inseparable: The parameters that the logs do not determine, grouped where their errors are strongly correlated.
    """

    values: Values
    errors: dict[str, float]
    effects: tuple[str, ...]
    inseparable: list[list[str]]
    replays: list[Replayed]


def estimate_group(group: Group, progress: Progress) -> dict[str, Estimate]:
    """Choose and fit a model for these joints."""
    known = set(next(iter(group.known.values())))
    if group.fit:
        always = [parameter for parameter in dict.fromkeys(group.fit) if parameter not in known]
        candidates = []
    else:
        # Viscous friction looks like the drive's damping, so it gets a parameter only once that is known.
        always = [name for name in (*PLAIN, *(["joint_damping"] if "damping" in known else [])) if name not in known]
        candidates = [effect for effect, parameters in EFFECTS.items() if not known.issuperset(parameters)]
    optional = {parameter for effect in candidates for parameter in EFFECTS[effect]} - known
    # A plain drive has none of the effects, whatever the simulator has now. Or a wrong limit would seem to be found.
    plain = {parameter: _NO_LIMIT if parameter == "effort" else 0.0 for parameter in optional}
    start = {name: values | plain | group.known[name] for name, values in group.present.items()}
    fitter = Fitter(group.tracks, group.held_out, start, always, progress)
    choice = ModelSearch(fitter, always, optional).run(candidates)
    fit = choice.fit

    # The error that the time step makes is taken to grow in proportion to it, so a longer step shows how large it is.
    step, coarse_step = group.tracks[0].dt, group.coarse[0].dt
    of_step = fitter.variances_between(fit, group.coarse, [group.tracks]) * (step / (coarse_step - step)) ** 2
    variances = np.diag(fit.covariance) + of_step + fitter.variances_between(fit, group.coarse, group.redrawn)
    estimates = {}
    for name, values in fit.values.items():
        errors = {}
        for key, variance in zip(fit.keys, variances, strict=True):
            if name in key.joints:
                value = values[key.parameter]
                # Every model that the logs do not rule out is to lie within two standard errors.
                others = [rival.values[name][key.parameter] for rival in choice.rivals if key in rival.keys]
                between_models = max((abs(other - value) for other in others), default=0.0) / 2
                within_model = math.sqrt(variance) * fitter.coordinates.slope(key.parameter, value)
                errors[key.parameter] = math.hypot(within_model, between_models)
        replays = [replay(track, group.present[name], values) for track in group.tracks if track.joint.name == name]
        estimates[name] = Estimate(values, errors, choice.effects, _inseparable(fit, name), replays)
    return estimates


def replay(track: Track, before: Mapping[str, float], after: Mapping[str, float]) -> Replayed:
    """Simulate a whole track in one go, from its first measurement alone."""
    simulated = Simulator([track], [track.seconds]).run(as_columns([before, after]))
    peak_effort = float(np.quantile(np.abs(simulated.efforts[:, 1]), 0.99))
    return Replayed(track, simulated.positions[:, 0], simulated.positions[:, 1], simulated.frictions[:, 1], peak_effort)


def _inseparable(fit: Fit, name: str) -> list[list[str]]:
    errors = np.sqrt(np.diag(fit.covariance))
    is_correlated = np.abs(fit.covariance) > _STRONG_CORRELATION * np.outer(errors, errors)
    groups: list[list[int]] = []
    for index, key in enumerate(fit.keys):
        if name in key.joints and errors[index] > _UNDETERMINED:
            joined = [group for group in groups if is_correlated[index, group].any()]
            groups = [group for group in groups if group not in joined]
            groups.append([*(member for group in joined for member in group), index])
    return [[fit.keys[index].parameter for index in group] for group in groups]
