"""rsl_rl's runners, from 3.0 to 5.5."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dex_isaac_mcp.live.knobs import NEXT_UPDATE, Knob, attribute_knob
from dex_isaac_mcp.live.learners.base import Hooks, Learner, State

_HIGHEST = {
    "entropy_coef": 100,
    "clip_param": 10,
    "desired_kl": 100,
    "value_loss_coef": 100,
    "max_grad_norm": 1e6,
    "gamma": 1,
    "lam": 1,
}
_ADAPTS = "; while agent.adaptive_learning_rate is true, rsl_rl moves it from there"


class _StaleRolloutError(Exception):
    pass


class RslRl(Learner):
    name = "rsl_rl"
    episodes_averaged = 100

    def __init__(self, runner: Any) -> None:
        self._runner = self.trainer = runner
        self._alg = runner.alg
        self._logger = getattr(runner, "logger", runner)
        self._next = 0

    def parts(self) -> dict[str, Any]:
        kinds = (torch.nn.Module, torch.optim.Optimizer)
        parts = {name: each for name, each in vars(self._alg).items() if isinstance(each, kinds) and name[0] != "_"}
        inner = getattr(parts.get("rnd"), "optimizer", None)
        return parts | ({"rnd.optimizer": inner} if inner else {})

    def hook(self, session: Hooks) -> None:
        self._session = session
        self._learn, self._runner.learn = self._runner.learn, self._learn_through_nan
        self._update, self._alg.update = self._alg.update, self._update_then_serve

    def knobs(self) -> Iterator[Knob]:
        alg, adapts = self._alg, hasattr(self._alg, "schedule")

        def put_rate(rate: float) -> None:
            alg.learning_rate = rate
            for group in alg.optimizer.param_groups:
                group["lr"] = rate

        def put_schedule(is_adaptive: bool) -> None:
            alg.schedule = "adaptive" if is_adaptive else "fixed"

        when = NEXT_UPDATE + _ADAPTS * adapts
        yield Knob("agent.learning_rate", lambda: alg.optimizer.param_groups[0]["lr"], put_rate, when, 0, 1e6, True)
        if adapts:
            yield Knob("agent.adaptive_learning_rate", lambda: alg.schedule == "adaptive", put_schedule, NEXT_UPDATE)
        for name, high in _HIGHEST.items():
            if getattr(alg, name, None) is not None:
                yield attribute_knob(alg, name, f"agent.{name}", NEXT_UPDATE, low=0, high=high, is_real=True)

    def save(self, folder: Path | None) -> Path | None:
        if not (place := folder or self._logger.log_dir):
            return None
        self._runner.save(str(path := Path(place, f"model_{self._runner.current_learning_iteration}.pt")))
        self._flush()
        return path

    def restore(self, state: State) -> None:
        super().restore(state)
        self._alg.learning_rate = self._alg.optimizer.param_groups[0]["lr"]

    def logged_step(self) -> int:
        return self._next - 1

    def intent(self) -> tuple[Any, Any] | None:
        if policy := getattr(self._alg, "policy", None):
            return policy.action_mean, policy.action_std
        policy = self._alg.get_policy()
        return policy.output_mean, policy.output_std

    def _learn_through_nan(self, num_learning_iterations: int, *args: Any, **kwargs: Any) -> None:
        """The loop keeps its observations in a local, so the only way to give it new ones is to enter it again."""
        self._next, self.is_cut_short = self._runner.current_learning_iteration, True
        end = self._next + num_learning_iterations
        self._session.begin()
        while True:
            try:
                self._learn(end - self._next, *args, **kwargs)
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
        self._runner.current_learning_iteration, self._next = self._next, self._next + 1
        metrics = {f"Loss/{name}": float(value) for name, value in losses.items()}
        if self._session.iterated({**metrics, "learning_rate": self._alg.learning_rate}):
            raise _StaleRolloutError
        return losses

    def _forget_rollout(self) -> None:
        self._runner.current_learning_iteration = self._next
        self._alg.storage.clear()
        self._alg.transition.clear()
        self._flush()
        with torch.inference_mode():
            for part in self.parts().values():
                if getattr(part, "is_recurrent", False):
                    part.reset()
            for name in {"cur_reward_sum", "cur_episode_length"}.intersection(vars(self._logger)):
                getattr(self._logger, name).zero_()

    def _flush(self) -> None:
        if writer := getattr(self._logger, "writer", None):
            getattr(writer, "flush", bool)()
