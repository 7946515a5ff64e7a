"""Declares the `env_*` tools, with which an agent steps a Gymnasium env, and the flags of `dex-isaac env serve`."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Json, arg, out


@frozen
class EnvResult:
    """The result of every `env_*` tool. Numbers have seven significant digits, and a NaN or an infinity is text."""

    env: str = out("The name of the open env, such as cartpole-1. Pass it as `env` to the other env tools.")
    steps: int | None = out("The number of steps since the last reset. It is null after a close.")
    observation: Json = out(
        "The latest observation. An array of more than 128 numbers is replaced by its shape, dtype, min and max, "
        "and the `path` of a .npy file that holds it.",
        optional=True,
    )
    reward: Json = out("The total reward of this call's steps. A NaN or an infinity is given as text.", optional=True)
    episode_return: Json = out("The total reward since the last reset.", optional=True)
    terminated: bool | None = out("Whether the episode has reached a terminal state.", optional=True)
    truncated: bool | None = out("Whether the episode was cut short, as by a time limit.", optional=True)
    info: Json = out("The env's `info` from the latest step or reset.", optional=True)
    action: Json = out("The last action taken, if the actions were random.", optional=True)
    action_space: str | None = out("The action space, as Gymnasium prints it.", optional=True)
    observation_space: str | None = out("The observation space, as Gymnasium prints it.", optional=True)
    metadata: Json = out("The env's metadata. For the robot, it names the joints and props in order.", optional=True)
    closed: bool | None = out("True if this call closed the env.", optional=True)
    warnings: list[str] | None = out("Problems that did not stop the call.", optional=True)
    text: str | None = out("The picture, for an env that renders as text.", optional=True)
    png_base64: str | None = out("The picture, as a PNG in base64. An MCP client gets an image instead.", optional=True)


@frozen
class Make(Command, tool="env_make", host=True, result=EnvResult, effect="write"):
    """Open a Gymnasium environment and reset it, so that you can step it with env_step.

    Returns the env's name, its action and observation spaces, and the first observation. The env stays open between
    calls, until env_control closes it or it has not been used for an hour.
    """

    env_id: str = arg(
        "A Gymnasium id such as CartPole-v1, or MODULE:ID for an id that your own module registers when it is "
        "imported. DexIsaac/Robot-v0 is the robot in the running simulator: its action has a position target for each "
        "driven joint, from -1 (the lower limit) to 1 (the upper limit).",
        fewest=1,
    )
    kwargs: dict[str, Json] = arg('Keyword arguments for gymnasium.make, such as {"max_episode_steps": 100}.', {})
    seed: int | None = arg(
        "The seed of the first reset and of random actions. Without one, they differ every time.",
        None,
        low=0,
        high=limits.SEED,
    )


@frozen
class OpenEnvCommand(Command):
    """The base of the tools that act on an env that `env_make` has opened."""

    env: str | None = arg("The name that env_make returned. Leave it out if only one env is open.", None, fewest=1)


@frozen
class StepEnv(OpenEnvCommand, tool="env_step", host=True, result=EnvResult, effect="write"):
    """Step an open Gymnasium environment with your action, or with random ones.

    Returns the observation, the reward, and whether the episode has ended. Once it has, reset the env with env_control
    before you step it again.
    """

    action: Json = arg(
        "A value from the env's action space, such as 1 for a Discrete space or [0.5] for a Box. Leave it out to take "
        "a new random action at each step.",
        None,
    )
    repeat: int = arg("How many steps to take. Stepping stops early if the episode ends.", 1, low=1, high=10_000)
    look: bool = arg("Whether to return a picture of the env after the last step.", False)


@frozen
class Control(OpenEnvCommand, tool="env_control", host=True, result=EnvResult, effect="destroy"):
    """Reset an open Gymnasium environment, get a picture of it, or close it."""

    action: Literal["reset", "look", "close"] = arg(
        "`reset` starts a new episode and returns its first observation. `look` returns a picture without stepping. "
        "`close` frees the env, even if it hangs."
    )
    seed: int | None = arg(
        "For `reset`, the seed of the episode and of random actions. Without one, the env is not seeded again.",
        None,
        low=0,
        high=limits.SEED,
    )
    options: dict[str, Json] = arg("For `reset`, the options to pass to the env's reset method.", {})


@frozen
class Serve(Command):
    """Serve Gymnasium environments over HTTP to GymMCPClient and gym-mcp-client, until you press Ctrl-C."""

    env: tuple[str, ...] = arg("The ids to serve. Each is a Gymnasium id, or MODULE:ID for one of your own.", fewest=1)
    host: str = arg("The address to listen on. Any address other than loopback needs a key.", "127.0.0.1", fewest=1)
    port: int = arg("The port to listen on. Port 0 picks a free one.", 8000, low=0, high=65_535)
    key: str | None = arg(
        "The key that clients must send. It defaults to GYM_API_KEY, which is safer because `ps` does not show it.",
        None,
        fewest=1,
    )
    allow: tuple[str, ...] = arg("The keyword arguments of gymnasium.make that clients may pass, if any.", ())
    max_envs: int = arg("How many envs may be open at once. Each env of a batch counts.", 64, low=1, high=limits.ENVS)
    idle_seconds: float = arg(
        "An env is closed when its client is silent for this many seconds.", 120, low=0.1, high=1e9
    )
    max_body_mb: float = arg("The largest request that the server accepts, in MiB.", 16, low=0.001, high=2048)
