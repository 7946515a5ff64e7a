"""What a session asks of an env. What an adapter leaves out is reported as absent."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.knobs import Knob
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm

_CAPABILITIES = {
    "env knobs": "knobs",
    "joints": "probe",
    "pictures": "camera",
    "terrains": "ground",
    "added rewards": "add_reward",
}


class Probe(NamedTuple):
    """Entries of a trace: `labels` hold for all of it, and each of `signals` is read after every step."""

    labels: dict[str, Any]
    signals: dict[str, Callable[[], Any]]


class Ground(NamedTuple):
    """For each env, the level of its terrain and, where they are known, its name."""

    levels: list[int]
    names: list[str] | None


class EnvAdapter:
    """`env` is the object whose `step` is tapped. `absent` says, by capability, why it cannot be had."""

    name = "custom"
    idle_steps = 0
    resets_itself = True

    def __init__(self, env: Any, num_envs: int, step_seconds: float | None) -> None:
        self.env, self.num_envs, self.step_seconds = env, num_envs, step_seconds
        self.absent: dict[str, str] = {}
        for capability, method in _CAPABILITIES.items():
            if getattr(type(self), method) is getattr(EnvAdapter, method):
                self.absent[capability] = f"The {self.name} adapter has none."

    def outcome(self, result: Any) -> tuple[Any, Any, Any, Mapping[str, Any] | None]:
        """From what `step` returned: by env the reward, terminated and truncated; and the log. Never wait for a GPU."""
        return result[1], result[2], result[3], result[4].get("log")

    def knobs(self) -> Iterable[Knob]:
        return ()

    def probe(self, index: int) -> Probe:
        return Probe({}, {})

    def camera(self, index: int) -> Callable[[], Frame]:
        raise self.lacks("pictures")

    def ground(self) -> Ground:
        raise self.lacks("terrains")

    def add_reward(self, term: AddedTerm) -> Knob:
        """Tries the term once, adds it with no weight, and returns the knob of its weight."""
        raise self.lacks("added rewards")

    def with_added_rewards(self, result: Any) -> Any:
        """For an env that cannot take a term among its own. It is called only once there is one."""
        return result

    def longest_episode(self) -> int | None:
        return None

    def begin(self) -> None:
        """Called within the first step."""

    def editing(self) -> AbstractContextManager[Any]:
        """Entered for anything that changes the env between steps."""
        return nullcontext()

    def restart(self) -> None:
        """Begins new episodes in all envs, after a NaN."""
        self.env.reset()

    def lacks(self, capability: str) -> UnsupportedError:
        return UnsupportedError(f"this run has no {capability}", self.absent.get(capability, "See live_status."))
