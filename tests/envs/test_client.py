"""Both modes against plain Gymnasium, on a real server."""

import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from env_support import COUNTER, KEY, NESTED, bits, history
from gymnasium.utils.env_checker import check_env
from support import ROOT
from train_support import require_trainer

from dex_isaac_mcp.gym import GymMCPClient, GymMCPVectorEnv
from dex_isaac_mcp.gym.errors import BadActionError, MissingExtraError, ResetNeededError, UnknownEnvError

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")
FOUR = ("CartPole-v1", "Pendulum-v1", "Blackjack-v1", NESTED)


@pytest.fixture(params=["local", "remote"])
def make(request, server):
    return server.make if request.param == "remote" else lambda *args, kind=GymMCPClient, **more: kind(*args, **more)


@pytest.mark.parametrize("env_id", FOUR)
def test_a_thousand_steps_are_gymnasiums_bit_for_bit(make, env_id):
    theirs = gymnasium.make(env_id)
    with make(env_id) as env:
        assert (env.observation_space, env.action_space) == (theirs.observation_space, theirs.action_space)
        assert (env.reward_range, env.spec.id) == ((-np.inf, np.inf), theirs.spec.id)
        assert env.spec.max_episode_steps == theirs.spec.max_episode_steps
        assert history(env, 1000) == history(theirs, 1000)


@pytest.mark.parametrize("env_id", ["CartPole-v1", *(pytest.param(each, marks=pytest.mark.slow) for each in FOUR[1:])])
def test_check_env_passes(make, env_id):
    with make(env_id) as env:
        check_env(env)


@pytest.mark.slow
def test_options_keywords_and_pictures_arrive(make):
    options = {"at": np.array([np.nan, -0.0], np.float16), "nested": {"n": (1, None)}}
    with make(NESTED, length=1) as env:
        assert bits(env.reset(options=options)[1]["options"]) == bits(options)
        assert env.step(env.action_space.sample())[2]
    with make("Pendulum-v1", render_mode="rgb_array", g=3.0) as env:
        theirs = gymnasium.make("Pendulum-v1", render_mode="rgb_array", g=3.0)
        assert history(env, 3) == history(theirs, 3)
        assert (bits(env.render()), env.metadata["render_fps"]) == (bits(theirs.render()), 30)


@pytest.mark.slow
def test_standard_wrappers_and_vector_envs_take_it(make):
    def wrapped(maker):
        env = gymnasium.wrappers.RescaleAction(maker("Pendulum-v1"), np.float32(-1), np.float32(1))
        env = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.NormalizeObservation(env), 2)
        return gymnasium.wrappers.TimeLimit(env, 5)

    expected = history(gymnasium.vector.SyncVectorEnv([partial(wrapped, gymnasium.make)] * 2), 12)
    for kind in (gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv):
        envs = kind([partial(wrapped, make)] * 2)
        assert history(envs, 12) == expected
        envs.close()


@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_a_batch_is_gymnasiums_vector_env(make, autoreset):
    theirs = gymnasium.make_vec(NESTED, 3, "sync", {"autoreset_mode": autoreset})
    with make(NESTED, 3, kind=GymMCPVectorEnv, autoreset_mode=autoreset) as envs:
        assert (envs.action_space, envs.metadata) == (theirs.action_space, theirs.metadata)
        assert history(envs, 20) == history(theirs, 20)


def test_a_batch_with_one_bad_action_steps_no_env(make):
    with make(COUNTER, 3, kind=GymMCPVectorEnv) as envs:
        envs.reset()
        for actions in ([0, 0, 9], [0, 0], 0, np.zeros(3)):
            with pytest.raises(BadActionError):
                envs.step(actions)
        assert envs.step(np.zeros(3, int))[0].tolist() == [1, 1, 1]
    with make(NESTED, 2, kind=GymMCPVectorEnv) as envs:
        envs.reset()
        with pytest.raises(BadActionError, match=r"\['dials'\]"):
            envs.step({**envs.action_space.sample(), "dials": np.full((2, 2, 2), 99)})


def test_a_copy_of_a_local_env_is_another_env_and_a_remote_one_has_none(server):
    (env := GymMCPClient(COUNTER)).reset()
    assert [each.step(0)[0] for each in (deepcopy(env), pickle.loads(pickle.dumps(env)), env)] == [1, 1, 1]
    with server.make(COUNTER) as env, pytest.raises(RuntimeError, match="cannot be copied"):
        deepcopy(env)


def test_an_attribute_of_a_remote_env_cannot_be_set_in_vain(server):
    with server.make("CartPole-v1") as env:
        with pytest.raises(RuntimeError, match="would not reach"):
            gymnasium.wrappers.TimeLimit(env, 5).set_wrapper_attr("gravity", 0)
        with pytest.raises(RuntimeError, match="would not reach"):
            env.unwrapped.state = np.zeros(4)


@pytest.mark.parametrize(
    ("env_id", "action", "text"),
    [
        ("Pendulum-v1", np.zeros(2), r"shape \(2,\), not \(1,\)"),
        ("Pendulum-v1", ["left"], "must be numbers"),
        ("CartPole-v1", 2, "not among the choices"),
        ("CartPole-v1", 0.5, "an integer"),
        ("CartPole-v1", None, "must be numbers"),
        (NESTED, {"z": 1}, "a dict of 'z', 'picture'"),
    ],
)
def test_a_bad_action_or_an_early_step_is_named_and_changes_nothing(make, env_id, action, text):
    theirs = gymnasium.make(env_id)
    good = theirs.action_space.sample()
    with make(env_id) as env:
        with pytest.raises(ResetNeededError) as caught:
            env.step(good)
        assert isinstance(caught.value, gymnasium.error.ResetNeeded)
        env.reset(seed=1), theirs.reset(seed=1)
        with pytest.raises(BadActionError, match=text):
            env.step(action)
        assert bits(env.step(good)) == bits(theirs.step(good))


def test_an_unknown_id_names_the_nearest_or_the_extra(make):
    with pytest.raises(UnknownEnvError, match="Did you mean 'CartPole-v1'"):
        make("Cartpole-v1")
    for env_id, extra in (("LunarLander-v3", r"gymnasium\[box2d\]"), ("ALE/Pong-v5", r"gymnasium\[atari\]")):
        with pytest.raises(MissingExtraError, match=extra):
            GymMCPClient(env_id)


def test_a_local_env_opens_a_window_and_shows_its_attributes():
    import pygame

    with GymMCPClient("CartPole-v1", render_mode="human") as env:
        env.reset(seed=0)
        assert pygame.display.get_surface().get_size() == (600, 400)
        env.set_wrapper_attr("gravity", 1.0)
        assert (env.unwrapped.gravity, env.gravity, env.np_random) == (1.0, 1.0, env.unwrapped.np_random)


def test_variables_switch_a_script_and_arguments_win(server, monkeypatch):
    for name, value in {"GYM_MODE": " Remote", "GYM_SERVER_URL": server.url + "/", "GYM_API_KEY": KEY + "\r\n"}.items():
        monkeypatch.setenv(name, value)
    with GymMCPClient("CartPole-v1") as env:
        assert (env.mode, server.in_use) == ("remote", 1)
        assert KEY not in repr([env, env.spec, vars(env)])
    assert (GymMCPClient("CartPole-v1", mode="local").mode, server.in_use) == ("local", 0)
    with pytest.raises(RuntimeError, match="the key is wrong"):
        GymMCPClient("CartPole-v1", gym_server_key="other")
    monkeypatch.delenv("GYM_SERVER_URL")
    for wrong in ({}, {"mode": "remot"}, {"gym_server_url": "ftp://a"}, {"gym_server_url": "http://a:b"}):
        with pytest.raises(ValueError, match=r"URL|Did you mean 'remote'"):
            GymMCPClient("CartPole-v1", **wrong)


@pytest.mark.slow
def test_sixteen_clients_at_once_stay_apart(server):
    def play(seed):
        with server.make("CartPole-v1") as env:
            return history(env, 50, seed)

    with ThreadPoolExecutor(16) as clients:
        assert [*clients.map(play, range(16))] == [history(gymnasium.make("CartPole-v1"), 50, n) for n in range(16)]
    one, other = server.make(COUNTER), server.make(COUNTER)
    assert one.reset()[1]["global_draw"] != other.reset()[1]["global_draw"]
    del one, other
    gc.collect()
    assert server.in_use == 0


@pytest.mark.slow
def test_the_examples_run(server, monkeypatch):
    def run(name, *flags):
        return subprocess.check_output([sys.executable, ROOT / "examples" / "gym" / name, *flags], text=True)

    monkeypatch.setenv("GYM_SERVER_URL", server.url)
    monkeypatch.setenv("GYM_API_KEY", KEY)
    assert run("local.py") == run("remote.py") != ""
    assert "(400, 600, 3)" in run("context_manager.py")
    local, remote = (run("episodes.py", "--mode", mode, "--episodes", "2") for mode in ("local", "remote"))
    assert (local, local.count("episode")) == (remote, 2)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_skrl_learns_cartpole_through_the_server(server, monkeypatch):
    require_trainer()
    for name, value in {"GYM_MODE": "remote", "GYM_SERVER_URL": server.url, "GYM_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "gym" / "train_skrl.py"], text=True)
    where, score = output.splitlines()[-1].split(": mean return ")
    assert (where, float(score) >= gymnasium.spec("CartPole-v1").reward_threshold) == ("remote", True), score
