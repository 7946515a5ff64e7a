"""The interface between a live session and an env."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.knobs import Knob
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm

# Each capability, with the method that an adapter overrides to have it.
_CAPABILITIES = {
    "env knobs": "knobs",
    "joints": "probe",
    "pictures": "camera",
    "terrains": "ground",
    "added rewards": "add_reward",
}


class Probe(NamedTuple):
    """How to record a trace of one env: `labels` are constants, and each of `signals` is called after every step."""

    labels: dict[str, Any]
    signals: dict[str, Callable[[], Any]]


class Ground(NamedTuple):
    """The terrain under each env: its level and, if the names are known, its name."""

    levels: list[int]
    names: list[str] | None


class EnvAdapter:
    """The adapter for one kind of env. Every method is optional, and live_status reports what is left out.

    Attributes:
        env: The object whose `step`, `reset` and `close` are hooked.
        step_seconds: The simulated time of one step, if it is known.
        idle_steps: How many steps an env spends on its reset, as in Gymnasium's next-step autoreset.
        resets_itself: True for a batch of envs that resets each by itself, and False for a single plain env.
        absent: For each capability that this env lacks, the reason.
    """

    name = "custom"
    idle_steps = 0
    resets_itself = True

    def __init__(self, env: Any, num_envs: int, step_seconds: float | None) -> None:
        self.env = env
        self.num_envs = num_envs
        self.step_seconds = step_seconds
        self.absent: dict[str, str] = {}
        for capability, method in _CAPABILITIES.items():
            if getattr(type(self), method) is getattr(EnvAdapter, method):
                self.absent[capability] = f"The {self.name} adapter does not support {capability}."

    def outcome(self, result: Any) -> tuple[Any, Any, Any, Mapping[str, Any] | None]:
        """Pick the rewards, the terminated and truncated flags, and the values to log out of what `step` returned.

        This runs at every step, so it must never wait for a GPU.
        """
        return result[1], result[2], result[3], result[4].get("log")

    def knobs(self) -> Iterable[Knob]:
        """The env's settings that may be changed during training."""
        return ()

    def probe(self, index: int) -> Probe:
        """The signals of one env, for a diagnosis."""
        return Probe({}, {})

    def camera(self, index: int) -> Callable[[], Frame]:
        """A function that gives one env's present picture, or its scene and poses."""
        raise self.unsupported("pictures")

    def ground(self) -> Ground:
        """The terrain that each env is on now."""
        raise self.unsupported("terrains")

    def add_reward(self, term: AddedTerm) -> Knob:
        """Call the term once as a test, add it with a weight of 0, and return the knob of its weight."""
        raise self.unsupported("added rewards")

    def with_added_rewards(self, result: Any) -> Any:
        """Add the added terms to a step's result, if the env cannot do so itself. Called only once there are some."""
        return result

    def longest_episode(self) -> int | None:
        """The time limit of an episode, in steps."""
        return None

    def begin(self) -> None:
        """Called just before the first step, in the same context."""

    def editing(self) -> AbstractContextManager[Any]:
        """The context in which the env may be changed between steps."""
        return nullcontext()

    def restart(self) -> None:
        """Begin new episodes in all envs, as is needed after a NaN."""
        self.env.reset()

    def unsupported(self, capability: str) -> UnsupportedError:
        """The error to raise when a capability that is absent is asked for."""
        return UnsupportedError(
            f"this run has no {capability}", self.absent.get(capability, "live_status lists what it lacks.")
        )
