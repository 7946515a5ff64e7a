"""Sums the return and the length of each episode. It imports nothing of ours, so it can also run beside Isaac Lab."""

from collections.abc import Sequence


class EpisodeTotals:
    """The running return and length of the current episode in each of several envs."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self.clear()

    def clear(self) -> None:
        """Forget the episodes that are under way, after all the envs have been reset."""
        self._returns = [0.0] * self._num_envs
        self._lengths = [0] * self._num_envs

    def add_step(
        self, rewards: Sequence[float], terminated: Sequence[bool], truncated: Sequence[bool]
    ) -> dict[int, dict[str, float]]:
        """Add one step of each env. Give each episode that ended, by env index: `return`, `length` and `terminated`."""
        ended = {}
        returns, lengths = self._returns, self._lengths
        for index, reward in enumerate(rewards):
            returns[index] += reward
            lengths[index] += 1
            if terminated[index] or truncated[index]:
                ended[index] = {
                    "return": returns[index],
                    "length": lengths[index],
                    "terminated": float(terminated[index]),
                }
                returns[index] = 0.0
                lengths[index] = 0
        return ended
