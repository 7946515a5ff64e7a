"""The adapter for the runners of rsl_rl, from 3.0 to 5.5."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dex_isaac_mcp.live.knobs import NEXT_UPDATE, Knob, attribute_knob
from dex_isaac_mcp.live.learners.base import Hooks, Learner, LearnerState

# The hyperparameters that are knobs, each with its upper bound.
_UPPER_BOUNDS = {
    "entropy_coef": 100,
    "clip_param": 10,
    "desired_kl": 100,
    "value_loss_coef": 100,
    "max_grad_norm": 1e6,
    "gamma": 1,
    "lam": 1,
}
_ADAPTIVE_RATE_NOTE = "; while agent.adaptive_learning_rate is true, rsl_rl keeps adapting it from the new value"


class _StaleRolloutError(Exception):
    """Leaves rsl_rl's training loop after the envs were restarted, so that it can be entered again."""


class RslRlLearner(Learner):
    """Hooks a runner's `learn`, and its algorithm's `update`."""

    name = "rsl_rl"
    episodes_averaged = 100

    def __init__(self, runner: Any) -> None:
        self._runner = self.trainer = runner
        self._alg = runner.alg
        self._logger = getattr(runner, "logger", runner)
        self._next_iteration = 0

    def parts(self) -> dict[str, Any]:
        kinds = (torch.nn.Module, torch.optim.Optimizer)
        parts = {name: part for name, part in vars(self._alg).items() if isinstance(part, kinds) and name[0] != "_"}
        if rnd_optimizer := getattr(parts.get("rnd"), "optimizer", None):
            parts["rnd.optimizer"] = rnd_optimizer
        return parts

    def hook(self, session: Hooks) -> None:
        self._session = session
        self._learn, self._runner.learn = self._runner.learn, self._learn_with_rescue
        self._update, self._alg.update = self._alg.update, self._update_then_serve

    def knobs(self) -> Iterator[Knob]:
        alg = self._alg
        has_schedule = hasattr(alg, "schedule")

        def get_rate() -> Any:
            return alg.optimizer.param_groups[0]["lr"]

        def put_rate(rate: float) -> None:
            alg.learning_rate = rate
            for group in alg.optimizer.param_groups:
                group["lr"] = rate

        def put_schedule(is_adaptive: bool) -> None:
            alg.schedule = "adaptive" if is_adaptive else "fixed"

        when = NEXT_UPDATE + _ADAPTIVE_RATE_NOTE if has_schedule else NEXT_UPDATE
        yield Knob("agent.learning_rate", get_rate, put_rate, when, low=0, high=1e6, is_real=True)
        if has_schedule:
            yield Knob("agent.adaptive_learning_rate", lambda: alg.schedule == "adaptive", put_schedule, NEXT_UPDATE)
        for name, high in _UPPER_BOUNDS.items():
            if getattr(alg, name, None) is not None:
                yield attribute_knob(alg, name, f"agent.{name}", NEXT_UPDATE, low=0, high=high, is_real=True)

    def save(self, folder: Path | None) -> Path | None:
        folder = folder or self._logger.log_dir
        if not folder:
            return None
        path = Path(folder, f"model_{self._runner.current_learning_iteration}.pt")
        self._runner.save(str(path))
        self._flush_log()
        return path

    def restore(self, state: LearnerState) -> None:
        super().restore(state)
        self._alg.learning_rate = self._alg.optimizer.param_groups[0]["lr"]

    def logged_step(self) -> int:
        return self._next_iteration - 1

    def intent(self) -> tuple[Any, Any] | None:
        if policy := getattr(self._alg, "policy", None):
            return policy.action_mean, policy.action_std
        policy = self._alg.get_policy()
        return policy.output_mean, policy.output_std

    def _learn_with_rescue(self, num_learning_iterations: int, *args: Any, **kwargs: Any) -> None:
        """Run `learn`, and enter it again after each rescue.

        Its loop keeps the observations in a local variable, so that is the only way to give it new ones.
        """
        self._next_iteration = self._runner.current_learning_iteration
        self.is_cut_short = True
        end = self._next_iteration + num_learning_iterations
        self._session.begin()
        while True:
            try:
                self._learn(end - self._next_iteration, *args, **kwargs)
                break
            except _StaleRolloutError:
                pass
            except Exception as error:
                if not self._session.rescue(error):
                    raise
            self._forget_rollout()
        self.is_cut_short = False

    def _update_then_serve(self) -> Any:
        losses = self._update()
        self._runner.current_learning_iteration = self._next_iteration
        self._next_iteration += 1
        metrics = {f"Loss/{name}": float(value) for name, value in losses.items()}
        if self._session.iterated({**metrics, "learning_rate": self._alg.learning_rate}):
            raise _StaleRolloutError
        return losses

    def _forget_rollout(self) -> None:
        self._runner.current_learning_iteration = self._next_iteration
        self._alg.storage.clear()
        self._alg.transition.clear()
        self._flush_log()
        with torch.inference_mode():
            for part in self.parts().values():
                if getattr(part, "is_recurrent", False):
                    part.reset()
            for name in {"cur_reward_sum", "cur_episode_length"}.intersection(vars(self._logger)):
                getattr(self._logger, name).zero_()

    def _flush_log(self) -> None:
        writer = getattr(self._logger, "writer", None)
        if writer and hasattr(writer, "flush"):
            writer.flush()
