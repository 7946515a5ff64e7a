"""The format of a curriculum: the stages of a training run, and the rules for moving from one to the next."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Argument, Value
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, parse
from dex_isaac_mcp.core.schema.json_file import read_json_file
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, short_repr

FORMAT_VERSION = 1
TERRAIN = "terrain"


@frozen
class Promotion:
    """A condition on a training metric that must hold before a run leaves its stage."""

    metric: str = arg("The metric's name, as live_metrics lists it.", fewest=1)
    op: Literal[">=", "<=", ">", "<"] = arg("How the metric's recent mean is compared with `value`.")
    value: float = arg("The threshold for the metric's recent mean.")


@frozen
class CurriculumStage:
    """One stage of a curriculum: what it changes, and when the run moves on."""

    name: str = arg("The stage's name, which no other stage may have.", fewest=1, most=60)
    knobs: dict[str, Value] = arg("The knobs to set, as {name: value}. Those of earlier stages stay in effect.", {})
    commands: dict[str, dict[str, Argument]] = arg(
        "The environment's commands to call when the stage begins, as {command: {argument: value}}.", {}
    )
    promote: tuple[Promotion, ...] = arg(
        "The conditions that must all hold to move to the next stage. With none, `min_iterations` alone decides.", ()
    )
    window: int = arg(
        "How many of a metric's latest values are averaged for a condition.", 10, low=1, high=limits.GUARDED_ITERATIONS
    )
    min_iterations: int | None = arg(
        "The fewest training iterations to spend in this stage.", None, low=1, high=limits.ITERATIONS
    )


@frozen
class CurriculumPlan:
    """A whole curriculum, as its JSON file holds it."""

    stages: tuple[CurriculumStage, ...] = arg("The stages, in order.", fewest=1, most=limits.STAGES)
    automatic: bool = arg("Whether the run moves to the next stage by itself once the conditions hold.", True)
    version: int = arg("The version of this format.", FORMAT_VERSION, low=1, high=FORMAT_VERSION)

    def __post_init__(self) -> None:
        names = [stage.name.casefold() for stage in self.stages]
        for name in names:
            if names.count(name) > 1:
                raise BadArgumentError(f"two stages are named {short_repr(name)}", "Give each stage its own name.")

    def needs_more_than_env(self) -> bool:
        """Return whether a stage uses the trainer's knobs or the env's commands, which are attached only
        after `wrap`.
        """
        return any(stage.commands or any(name.startswith("agent.") for name in stage.knobs) for stage in self.stages)


CurriculumSource = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def read_curriculum(source: CurriculumSource) -> CurriculumPlan | None:
    """Read a curriculum from a JSON file, a mapping or a list of stages.

    Returns None for the name "terrain". That built-in curriculum can be made only from the running environment.
    """
    if isinstance(source, str) and source.casefold() == TERRAIN:
        return None
    values = _read(Path(source).expanduser()) if isinstance(source, str | Path) else source
    return parse(CurriculumPlan, values if isinstance(values, Mapping) else {"stages": values}, "curriculum key")


def _read(path: Path) -> Any:
    try:
        return read_json_file(path, "a curriculum")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        hint = f'Give the path of a JSON file, or "{TERRAIN}" for the built-in terrain curriculum.'
        raise NotFoundError(f"there is no curriculum file {path}", hint) from None
