"""skrl's torch agents, from 1.4 to 2.1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import NEXT_UPDATE, Knob, attribute_knob, plain
from dex_isaac_mcp.live.learners.base import Hooks, Learner

_HIGHEST = {
    "entropy_loss_scale": 100,
    "value_loss_scale": 100,
    "ratio_clip": 10,
    "kl_threshold": 100,
    "grad_norm_clip": 1e6,
    "discount_factor": 1,
    "gae_lambda": 1,
}
_ADAPTS = "; while agent.adaptive_learning_rate is true, skrl's scheduler moves it from there"


class Skrl(Learner):
    """An off-policy agent updates at every step, so its iterations are counted in steps instead."""

    name = "skrl"

    def __init__(self, agent: Any) -> None:
        self.agent, self.steps = agent, 0
        self._is_current = not isinstance(agent.cfg, dict)
        self.counts_iterations = hasattr(agent.cfg, "rollouts") if self._is_current else "rollouts" in agent.cfg
        self._scheduler, self.trainer = getattr(agent, "scheduler", None), agent
        self._optimizer = getattr(agent, "optimizer", None) or getattr(agent, "policy_optimizer", None)
        self._is_adaptive, self._is_tainted = True, False
        self._metrics: dict[str, float] | None = None

    def parts(self) -> dict[str, Any]:
        parts = {**self.agent.checkpoint_modules, "scheduler": self._scheduler}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def hook(self, session: Hooks) -> None:
        agent, self._session = self.agent, session
        self._act, agent.act = agent.act, self._act_through_nan
        self._post, agent.post_interaction = agent.post_interaction, self._post_then_serve
        if self.counts_iterations:
            self._update = getattr(agent, name := "update" if self._is_current else "_update")
            setattr(agent, name, self._update_through_nan)

    def knobs(self) -> Iterator[Knob]:
        agent = self.agent
        if optimizer := self._optimizer:

            def put_rate(rate: float) -> None:
                for group in optimizer.param_groups:
                    group["lr"] = rate

            when = NEXT_UPDATE + _ADAPTS * bool(self._scheduler)
            yield Knob("agent.learning_rate", lambda: optimizer.param_groups[0]["lr"], put_rate, when, 0, 1e6, True)
        if self._scheduler:
            yield Knob("agent.adaptive_learning_rate", lambda: self._is_adaptive, self._put_adaptive, NEXT_UPDATE)
        for name, high in _HIGHEST.items():
            owner, key = (agent.cfg, name) if self._is_current else (agent, f"_{name.removeprefix('gae_')}")
            if isinstance(plain(getattr(owner, key, None)), int | float):
                yield attribute_knob(owner, key, f"agent.{name}", NEXT_UPDATE, low=0, high=high, is_real=True)

    def save(self, folder: Path | None) -> Path:
        folder = folder or Path(self.agent.experiment_dir, "checkpoints")
        folder.mkdir(parents=True, exist_ok=True)
        self.write(path := folder / f"agent_{self.steps}.pt")
        if writer := getattr(self.agent, "writer", None):
            writer.flush()
        return path

    def write(self, path: Path) -> None:
        self.agent.save(str(path))

    def logged_step(self) -> int:
        return self.steps

    def intent(self) -> tuple[Any, Any] | None:
        spread = getattr(self.agent.policy, "_g_distribution", None)
        return None if spread is None else (spread.mean, spread.stddev)

    def _put_adaptive(self, is_adaptive: bool) -> None:
        self._is_adaptive = is_adaptive
        if self._is_current:
            self.agent.scheduler = self._scheduler if is_adaptive else None
        else:
            self.agent._learning_rate_scheduler = type(self._scheduler) if is_adaptive else None

    def _act_through_nan(self, *args: Any, **kwargs: Any) -> Any:
        """After a rescue the trainer still holds the observations that caused it."""
        self._session.begin()
        if not self._is_tainted:
            try:
                return self._act(*args, **kwargs)
            except Exception as error:
                if not (self.counts_iterations and self._session.rescue(error)):
                    raise
            self._is_tainted = True
        return self._act(*(each.nan_to_num(0, 0, 0) if is_tensor(each) else each for each in args), **kwargs)

    def _update_through_nan(self, *args: Any, **kwargs: Any) -> None:
        """Nothing is learnt from a rollout that has steps from before a rescue."""
        self._metrics, skips, self._is_tainted = {}, self._is_tainted, False
        if skips:
            return
        try:
            self._update(*args, **kwargs)
        except Exception as error:
            if not self._session.rescue(error):
                raise
            self._is_tainted = True
            return
        losses = {name: values for name, values in self.agent.tracking_data.items() if name.startswith("Loss")}
        self._metrics = {name.replace(" / ", "/"): float(values[-1]) for name, values in losses.items() if values}
        if self._optimizer:
            self._metrics["learning_rate"] = self._optimizer.param_groups[0]["lr"]

    def _post_then_serve(self, timestep: int, timesteps: int) -> None:
        self._post(timestep=timestep, timesteps=timesteps)
        self.steps, self.is_cut_short = timestep + 1, timestep + 1 < timesteps
        metrics, self._metrics = self._metrics, None
        if metrics is not None and self._session.iterated(metrics):
            self._is_tainted = True
