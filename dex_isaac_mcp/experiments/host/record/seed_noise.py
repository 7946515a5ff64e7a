"""How much a goal's scores differ between seeds, and so what size of change its budget of seeds can show."""

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.experiments.host.record import evidence
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.tools.results import SeedNoise

_MOSTLY = 0.7  # Of a standard deviation, which is half of the variance.


def baseline(state: GoalState) -> Experiment | None:
    """The first experiment that was evaluated with several seeds, under the goal's present test."""
    return next(
        (each for each in state.experiments.values() if len(state.evaluations(each, state.goal) or ()) > 1), None
    )


def measure(state: GoalState) -> SeedNoise | None:
    """The baseline's noise on the goal's first criterion, and what the next experiment could show with it."""
    goal, experiment = state.goal, baseline(state)
    criterion = goal.criteria[0]
    test = experiment and evidence.seed_test(criterion, state.evaluations(experiment, goal) or [])
    if not (experiment and test):
        return None
    budget = goal.seed_budget
    level = evidence.look_level(max(state.experiments) + 1, evidence.plan_looks(goal.first_seeds, budget), budget)
    level /= len(goal.criteria) + len(goal.guards)
    detectable = test.detectable(budget, level) if budget >= evidence.FEWEST_SEEDS else None
    noise = 0.0 if test.noise <= evidence.ROUNDING * (abs(test.gain) + abs(criterion.target)) else test.noise

    note = (
        f"In {experiment.id}, {criterion.metric} has a standard deviation of {noise:.2g} over {test.seeds[0]} seeds. "
    )
    if detectable is None:
        note += f"No change can be shown with fewer than {evidence.FEWEST_SEEDS} seeds a side."
    elif noise:
        change = test.describe_detectable(budget, level)
        note += f"With up to {budget} seeds a side, {change} would show four times in five."
    else:
        note += "Any change would show."
    if noise and test.episode_noise > _MOSTLY * noise:
        note += " Most of that noise is the luck of the episodes, so more `episodes` would help."
    note += " This is a rough figure, and other settings may be noisier."
    return SeedNoise(significant(noise, 3), significant(detectable, 3) if detectable and noise else None, note)
