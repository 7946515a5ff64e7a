"""What `wrap` counts, and what it leaves alone."""

import json
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dex_isaac_mcp
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.live.guard import level_and_noise
from dex_isaac_mcp.live.meter import Meter


def rows(folder):
    return [json.loads(line)["metrics"] for line in (folder / "live" / "metrics.jsonl").read_text().splitlines()]


@given(st.integers(0, 10**6), st.integers(1, 4), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_episodes_are_counted_as_a_plain_loop_counts_them(seed, envs, rollouts):
    random, meter, running = np.random.default_rng(seed), Meter(envs, 0), [[] for _ in range(envs)]
    for steps in rollouts:
        ended = []
        for _ in range(steps):
            rewards, dones = random.normal(size=envs), random.random(envs) < 0.3
            meter.add(rewards, dones, False, None)
            for index in range(envs):
                running[index].append(rewards[index])
                if dones[index]:
                    ended.append(running[index])
                    running[index] = []
        means = meter.end_iteration(1, {})
        assert means.get("mean_return") == (pytest.approx(np.mean([*map(sum, ended)])) if ended else None)
        assert means.get("mean_length") == (pytest.approx(np.mean([*map(len, ended)])) if ended else None)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "native", "single"])
def test_an_untouched_env_gives_the_same_steps_and_gymnasiums_own_statistics(tmp_path, mode):
    def episodes(is_wrapped):
        if mode == "single":
            env = gymnasium.make("CartPole-v1")
        else:
            how = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": mode}} if mode != "native" else {}
            env = gymnasium.make_vec("CartPole-v1", 3, **how)
        if is_wrapped:
            env = dex_isaac_mcp.wrap(env, tmp_path, service_every_steps=300)
        wrappers = gymnasium.wrappers if mode == "single" else gymnasium.wrappers.vector
        env, seen = wrappers.RecordEpisodeStatistics(env, buffer_length=1000), []
        env.reset(seed=1)
        env.action_space.seed(1)
        for _ in range(300):
            result = env.step(env.action_space.sample())
            seen.append([np.asarray(each).tolist() for each in result[:4]])
            if mode == "single" and result[2]:
                env.reset()
        env.close()
        return seen, np.mean(env.return_queue), np.mean(env.length_queue)

    plain, wrapped = episodes(False), episodes(True)
    assert wrapped == plain
    (logged,) = rows(tmp_path)
    assert (logged["mean_return"], logged["mean_length"]) == pytest.approx(plain[1:])
    assert logged["mean_reward"] == 1


@dataclass
class Config:
    direct: float = 1.0
    aliased: float = 1.0
    copied: float = 1.0
    passed_on: float = 1.0


class Configured(gymnasium.Env):
    def __init__(self):
        self.cfg, self.is_wide, self.steps = Config(), False, 0
        self._prepare()

    def _prepare(self):
        self.twice = 2 * self.cfg.copied

    def _get_obs(self):
        return [0, 0] if self.is_wide else [0]

    def step(self, action):
        c = self.cfg
        self.steps += 1
        return self._get_obs(), self.cfg.direct + c.aliased + self.twice + sum(vars(c).values()), False, False, {}


def test_a_knob_says_truly_whether_it_is_read(tmp_path):
    dex_isaac_mcp.wrap(Configured(), tmp_path).close()
    knobs = json.loads((tmp_path / "live" / "knobs.json").read_text())["knobs"]
    assert {row["name"]: row["takes_effect"].partition(":")[0] for row in knobs} == {
        "env.cfg.direct": "at the next step",
        "env.cfg.aliased": "at the next step",
        "env.cfg.copied": "never",
        "env.cfg.passed_on": "perhaps never",
        "env.twice": "at the next step",
    }


def test_a_reset_in_mid_episode_does_not_join_two_episodes(tmp_path):
    env = dex_isaac_mcp.wrap(gymnasium.make("Pendulum-v1", max_episode_steps=5), tmp_path, service_every_steps=8)
    for steps in (3, 5):
        env.reset()
        for _ in range(steps):
            env.step(env.action_space.sample())
    env.close()
    assert rows(tmp_path)[0]["mean_length"] == 5


@pytest.mark.parametrize(("alike", "most"), [(0, 0.01), (0.8, 0.05)])
def test_a_guard_seldom_trips_on_noise_and_sees_a_fall_of_five_sigmas(alike, most):
    from scipy.signal import lfilter

    noise = lfilter([(1 - alike**2) ** 0.5], [1, -alike], np.random.default_rng(0).normal(size=(500, 100)))[:, -50:]
    levels, bands = np.array([level_and_noise(each[:30], 10) for each in noise]).T
    falls = levels - noise[:, 40:].mean(axis=1)
    assert (falls > bands).mean() <= most
    assert (falls + 5 > bands).mean() >= 0.85


def test_the_bend_of_a_learning_curve_is_not_taken_for_noise():
    curve = 1 - np.exp(-np.arange(30) / 5) + np.random.default_rng(0).normal(0, 0.005, 30)
    level, noise = level_and_noise(curve, 10)
    assert (level, noise) == (pytest.approx(1, abs=0.01), pytest.approx(0.03, abs=0.02))


def test_wrap_refuses_what_it_cannot_do_and_keeps_an_earlier_session(tmp_path):
    def refusal(env=None, **args):
        with pytest.raises(WorkbenchError) as caught:
            dex_isaac_mcp.wrap(env or gymnasium.make("CartPole-v1"), **{"session_dir": tmp_path / "bad", **args})
        return str(caught.value)

    assert "no adapter for object" in refusal(object())
    assert "no session_dir" in refusal(session_dir=None)
    assert "no terrains" in refusal(curriculum="terrain")
    assert "Did you mean 'env.gravity'" in refusal(curriculum=[{"name": "a", "knobs": {"env.gravty": 1}}])
    first = dex_isaac_mcp.wrap(gymnasium.make("CartPole-v1"), tmp_path, task_id="first")
    assert "another env" in refusal(session_dir=tmp_path)
    with pytest.raises(WorkbenchError, match="no adapter for str"):
        first.attach_runner("runner")
    first.close()
    dex_isaac_mcp.wrap(gymnasium.make("CartPole-v1"), tmp_path).close()
    tasks = [json.loads((tmp_path / name / "session.json").read_text())["task"] for name in ("live-1", "live")]
    assert tasks == ["first", "CartPole-v1"]
