"""A curriculum as users write it."""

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
    metric: str = arg("As live_metrics names it.", fewest=1)
    op: Literal[">=", "<=", ">", "<"] = arg("The comparison.")
    value: float = arg("What the metric's mean is compared with.")


@frozen
class Stage:
    name: str = arg("The stage's name.", fewest=1, most=60)
    knobs: dict[str, Value] = arg("Set on top of the earlier stages' knobs.", {})
    commands: dict[str, dict[str, Argument]] = arg("The env's commands to call on entry, with their arguments.", {})
    promote: tuple[Promotion, ...] = arg("All must hold. With none, min_iterations alone decides.", ())
    window: int = arg("How many of a metric's values are averaged.", 10, low=1, high=limits.GUARDED_ITERATIONS)
    min_iterations: int | None = arg("In this stage.", None, low=1, high=limits.ITERATIONS)


@frozen
class CurriculumPlan:
    stages: tuple[Stage, ...] = arg("In order.", fewest=1, most=limits.STAGES)
    automatic: bool = arg("Whether it promotes by itself.", True)
    version: int = arg("Of this format.", FORMAT_VERSION, low=1, high=FORMAT_VERSION)

    def __post_init__(self) -> None:
        names = [stage.name.casefold() for stage in self.stages]
        if twice := [name for name in names if names.count(name) > 1]:
            raise BadArgumentError(f"two stages are named {short_repr(twice[0])}", "Give each its own name.")

    def needs_more_than_env(self) -> bool:
        """The runner and the env's commands come after `wrap`."""
        return any(stage.commands or any(name.startswith("agent.") for name in stage.knobs) for stage in self.stages)


Source = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def read_plan(source: Source) -> CurriculumPlan | None:
    """None stands for the terrain ladder, which only the env can make."""
    if isinstance(source, str) and source.casefold() == TERRAIN:
        return None
    values = _read(Path(source).expanduser()) if isinstance(source, str | Path) else source
    return parse(CurriculumPlan, values if isinstance(values, Mapping) else {"stages": values}, "curriculum key")


def _read(path: Path) -> Any:
    try:
        return read_json_file(path, "a curriculum")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise NotFoundError(f"there is no curriculum file {path}", f'Give a JSON file, or "{TERRAIN}".') from None
