"""The adapter for the torch agents of skrl, from 1.4 to 2.1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import NEXT_UPDATE, Knob, attribute_knob, to_knob_value
from dex_isaac_mcp.live.learners.base import Hooks, Learner

# The hyperparameters that are knobs, each with its upper bound.
_UPPER_BOUNDS = {
    "entropy_loss_scale": 100,
    "value_loss_scale": 100,
    "ratio_clip": 10,
    "kl_threshold": 100,
    "grad_norm_clip": 1e6,
    "discount_factor": 1,
    "gae_lambda": 1,
}
_ADAPTIVE_RATE_NOTE = (
    "; while agent.adaptive_learning_rate is true, skrl's scheduler keeps adapting it from the new value"
)


class SkrlLearner(Learner):
    """Hooks an agent's `act`, `post_interaction` and update.

    An off-policy agent updates at every step, so for it a fixed number of steps makes an iteration.

    Attributes:
        steps: skrl's own count of timesteps, each of which steps all envs once.
    """

    name = "skrl"

    def __init__(self, agent: Any) -> None:
        self.agent = self.trainer = agent
        self.steps = 0
        self._is_version_2 = not isinstance(agent.cfg, dict)
        self.counts_iterations = hasattr(agent.cfg, "rollouts") if self._is_version_2 else "rollouts" in agent.cfg
        self._scheduler = getattr(agent, "scheduler", None)
        self._optimizer = getattr(agent, "optimizer", None) or getattr(agent, "policy_optimizer", None)
        self._is_adaptive = True
        self._is_rollout_stale = False  # True while the rollout has steps from before a rescue.
        self._metrics: dict[str, float] | None = None

    def parts(self) -> dict[str, Any]:
        parts = {**self.agent.checkpoint_modules, "scheduler": self._scheduler}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def hook(self, session: Hooks) -> None:
        agent = self.agent
        self._session = session
        self._act, agent.act = agent.act, self._act_with_rescue
        self._post, agent.post_interaction = agent.post_interaction, self._post_then_serve
        if self.counts_iterations:
            name = "update" if self._is_version_2 else "_update"
            self._update = getattr(agent, name)
            setattr(agent, name, self._update_with_rescue)

    def knobs(self) -> Iterator[Knob]:
        agent = self.agent
        if optimizer := self._optimizer:

            def get_rate() -> Any:
                return optimizer.param_groups[0]["lr"]

            def put_rate(rate: float) -> None:
                for group in optimizer.param_groups:
                    group["lr"] = rate

            when = NEXT_UPDATE + _ADAPTIVE_RATE_NOTE if self._scheduler else NEXT_UPDATE
            yield Knob("agent.learning_rate", get_rate, put_rate, when, low=0, high=1e6, is_real=True)
        if self._scheduler:
            yield Knob("agent.adaptive_learning_rate", lambda: self._is_adaptive, self._put_adaptive, NEXT_UPDATE)
        for name, high in _UPPER_BOUNDS.items():
            owner, key = (agent.cfg, name) if self._is_version_2 else (agent, f"_{name.removeprefix('gae_')}")
            if isinstance(to_knob_value(getattr(owner, key, None)), int | float):
                yield attribute_knob(owner, key, f"agent.{name}", NEXT_UPDATE, low=0, high=high, is_real=True)

    def save(self, folder: Path | None) -> Path:
        folder = folder or Path(self.agent.experiment_dir, "checkpoints")
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"agent_{self.steps}.pt"
        self.write(path)
        if writer := getattr(self.agent, "writer", None):
            writer.flush()
        return path

    def write(self, path: Path) -> None:
        """Write the checkpoint file. A subclass may add to it."""
        self.agent.save(str(path))

    def logged_step(self) -> int:
        return self.steps

    def intent(self) -> tuple[Any, Any] | None:
        distribution = getattr(self.agent.policy, "_g_distribution", None)
        return None if distribution is None else (distribution.mean, distribution.stddev)

    def _put_adaptive(self, is_adaptive: bool) -> None:
        self._is_adaptive = is_adaptive
        if self._is_version_2:
            self.agent.scheduler = self._scheduler if is_adaptive else None
        else:
            self.agent._learning_rate_scheduler = type(self._scheduler) if is_adaptive else None

    def _act_with_rescue(self, *args: Any, **kwargs: Any) -> Any:
        """Act. After a rescue the trainer still holds the observations that caused it, so their NaNs become 0."""
        self._session.begin()
        if not self._is_rollout_stale:
            try:
                return self._act(*args, **kwargs)
            except Exception as error:
                if not (self.counts_iterations and self._session.rescue(error)):
                    raise
            self._is_rollout_stale = True
        return self._act(*(arg.nan_to_num(0, 0, 0) if is_tensor(arg) else arg for arg in args), **kwargs)

    def _update_with_rescue(self, *args: Any, **kwargs: Any) -> None:
        """Update the policy, unless the rollout has steps from before a rescue."""
        self._metrics = {}
        if self._is_rollout_stale:
            self._is_rollout_stale = False
            return
        try:
            self._update(*args, **kwargs)
        except Exception as error:
            if not self._session.rescue(error):
                raise
            self._is_rollout_stale = True
            return
        losses = {name: values for name, values in self.agent.tracking_data.items() if name.startswith("Loss")}
        self._metrics = {name.replace(" / ", "/"): float(values[-1]) for name, values in losses.items() if values}
        if self._optimizer:
            self._metrics["learning_rate"] = self._optimizer.param_groups[0]["lr"]

    def _post_then_serve(self, timestep: int, timesteps: int) -> None:
        self._post(timestep=timestep, timesteps=timesteps)
        self.steps = timestep + 1
        self.is_cut_short = self.steps < timesteps
        metrics, self._metrics = self._metrics, None
        if metrics is not None and self._session.iterated(metrics):
            self._is_rollout_stale = True
