"""The search over a goal's settings, as a tool."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.experiments.tools.loop import GoalCommand
from dex_isaac_mcp.experiments.tools.results import SearchResult
from dex_isaac_mcp.experiments.tools.space import Dimension

SamplerName = Literal["tpe", "random", "grid"]


@frozen
class RunSearch(GoalCommand, tool="exp_search", host=True, result=SearchResult, effect="write", shows="goal"):
    """Search for the settings or reward weights that do best on a goal, in the background.

    Each trial trains one seed and is scored by the goal's criteria and guards, never by its training reward. The best
    trial then becomes an experiment on new seeds, and only that can make it the winner. The call returns at once
    unless you give `wait`. Give only `goal` to follow the latest search, or to continue it after an interruption.
    """

    space: dict[str, Dimension] = arg(
        'The values to try for each setting, such as {"agent.learning_rate": {"low": 1e-5, "high": 0.01, "log": true}, '
        '"reward.near.weight": {"choices": [0.5, 1, 2]}}. The keys are those of exp_goal\'s `settings`.',
        {},
        most=limits.SEARCH_KEYS,
    )
    trials: int | None = arg(
        "The budget in trials. By default it is 20, or a grid's size, or unlimited if you give `seconds`.",
        None,
        low=1,
        high=limits.TRIALS,
    )
    seconds: float | None = arg(
        "The budget in time. No trial starts after it, but those under way and the confirmation run to their end.",
        None,
        low=1,
        high=100 * limits.WAIT_SECONDS,
    )
    parallel: int | None = arg(
        "How many trials run at once. By default it is 4 on Slurm, 1 on a GPU, and one for every two cores, up to 4.",
        None,
        low=1,
        high=limits.PARALLEL_TRIALS,
    )
    sampler: SamplerName | None = arg(
        "`tpe` learns from earlier trials where to look. `random` does not. `grid` tries each combination of `choices` "
        "once, and is the default if every key has `choices` and the budget covers them all. Otherwise it is `tpe`.",
        None,
    )
    early_stopping: bool = arg(
        "Whether to stop a trial whose training log is far behind the others' on the goal's metrics.", True
    )
    until_met: bool = arg(
        "Whether to end the trials as soon as one passes every criterion and guard, even before its training ends.",
        False,
    )
    parent: str | None = arg(
        'The experiment whose settings the trials start from, and with which the best is compared, or "none" for the '
        "goal's settings. By default it is the best experiment so far.",
        None,
        fewest=1,
    )
    seed: int = arg(
        "The seed of the sampler and of the trials. The same call again joins the same search: change this to repeat.",
        0,
        low=0,
        high=limits.SEED,
    )
    id: str | None = arg("The id of an earlier search to follow, continue or stop, in place of the latest.", None)
    wait: float = arg(
        "How long to wait for the search to end, in seconds. With 0, it returns at once.",
        0,
        low=0,
        high=limits.WAIT_SECONDS,
    )
    stop: bool | None = arg("If true, stop the search and its runs. It can be continued later.", None)
