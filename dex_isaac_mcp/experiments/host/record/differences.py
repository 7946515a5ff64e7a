"""How an experiment differs from its parent, and which of the differences its proposal did not name."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.record.run_settings import (
    CODE,
    PLACEMENT_KEYS,
    SMOKE_ITERATIONS,
    RunSettings,
    declared_files,
    is_declared_file,
)
from dex_isaac_mcp.train.host.overrides import override_text

# The saved parameters that the loop itself sets for each run, or that follow from where the run is.
_INCIDENTAL_PARAMETER = re.compile(
    r"(^|\.)(seed|max_iterations|timesteps|resume|load_run|load_checkpoint|checkpoint|device|run_name|experiment_name"
    r"|log_dir|directory|io_descriptors_output_dir)$"
)


class ParameterChange(NamedTuple):
    """A value that differs from an earlier one. None is a value that was not set."""

    key: str
    before: str | None
    after: str | None
    is_declared: bool = True

    def __str__(self) -> str:
        before, after = ("not set" if value is None else value[:100] for value in (self.before, self.after))
        return f"{self.key}: {before} → {after}"


def comparable_parameters(saved: Mapping[str, str]) -> dict[str, str]:
    """The parameters that a trainer saved, without seeds, run lengths, folders and the like."""
    return {key: value for key, value in sorted(saved.items()) if not _INCIDENTAL_PARAMETER.search(key)}


def parameter_changes(state: GoalState, experiment: Experiment) -> list[ParameterChange]:
    """How an experiment differs from its nearest ancestor that ran, in its settings and in what its trainer saved.

    A declared edit of the code may account for any saved value.
    """
    ancestors = list(state.ancestors(experiment))
    earlier = next((ancestor for ancestor in ancestors if ancestor.progress), None)
    if not (experiment.progress and earlier and earlier.progress) or experiment.proposal.start == "evaluate":
        return []
    declared = {*PLACEMENT_KEYS, SMOKE_ITERATIONS, *experiment.proposal.changes}
    for ancestor in ancestors:
        if ancestor.number > earlier.number:
            declared.update(ancestor.proposal.changes)

    changes = {}
    for change in changed_values(
        settings_as_text(earlier.progress.settings), settings_as_text(experiment.progress.settings)
    ):
        changes[change.key] = change._replace(is_declared=change.key in declared)
    if experiment.parameters and earlier.parameters:
        for change in changed_values(earlier.parameters, experiment.parameters):
            is_declared = CODE in declared or any(_sets_parameter(key, change.key) for key in declared)
            changes[change.key] = change._replace(is_declared=is_declared)
    return list(changes.values())


def settings_as_text(settings: RunSettings) -> dict[str, str]:
    """Settings with their values written as in an override, so that they compare with saved parameters."""
    return {key: override_text(value) for key, value in settings.items()}


def undeclared_differences(state: GoalState, experiment: Experiment) -> list[str]:
    """The differences from its parent that an experiment's proposal did not name."""
    found = [str(change) for change in parameter_changes(state, experiment) if not change.is_declared]
    if experiment.code:
        without_snapshot = [ancestor for ancestor in state.ancestors(experiment) if not ancestor.code]
        patterns = [
            name for member in (experiment, *without_snapshot) for name in declared_files(member.proposal.changes)
        ]
        found += [f"The file {name}" for name in experiment.code.edited if not is_declared_file(name, patterns)]
    analysis = experiment.progress and experiment.progress.analysis
    if analysis and analysis.interventions:
        found.append("Its training was changed with the live_* tools. `analysis.interventions` lists the changes.")
    return found


def changed_values(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[ParameterChange]:
    """Each key whose value is not the same."""
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            yield ParameterChange(key, before.get(key), after.get(key))


def _sets_parameter(setting: str, parameter: str) -> bool:
    """Whether a setting accounts for a saved parameter.

    `num_envs` sets env.scene.num_envs, `--learning-rate` sets agent.learning_rate, and `robot` sets all of robot.*.
    """
    return f".{setting.lstrip('+~-').replace('-', '_')}." in f".{parameter}."
