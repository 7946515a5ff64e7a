"""A policy that is ready to act: its JSON matched to a robot's joints and to its network."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS, PolicyConfig
from dex_isaac_mcp.control.actions import Action, Actions
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.network import Network
from dex_isaac_mcp.control.observations import Observations
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.control.terms import GOAL_TERMS
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, join_names
from dex_isaac_mcp.models.transforms import Array, checked_rotation, normalized


class SizeError(BadFileError):
    """A network takes or gives another number of values than its policy JSON says."""


class NotFiniteError(BadFileError):
    """A network gave NaN or infinity."""


class Memory(NamedTuple):
    """All that a policy carries from one action to the next. It is never changed in place.

    Attributes:
        steps: The actions so far.
        history: The frames of observations, or None at the start.
        recurrent: The network's state.
        body_pose: The pose of the command's body at the last action.
    """

    steps: int
    history: Array | None
    recurrent: tuple[Any, ...]
    action: Action
    body_pose: Array | None = None


class Policy:
    """Goes from a robot's state to its targets. It keeps no state: the caller holds the `Memory`.

    Making one raises an error that names a missing joint, an incomplete term or a wrong size.
    """

    def __init__(self, config: PolicyConfig, network: Network, start: Mapping[str, float]) -> None:
        """`start` is the robot's own start pose, by joint, in the model's order."""
        self.config = config
        self.network = network
        self.joints = PolicyJoints(config, start)
        self.observations = Observations(config, self.joints)
        self.actions = Actions(config, self.joints)
        for name, size in self.observations.sizes.items():
            if (taken := network.input_sizes.get(name, 0)) not in (None, size):
                subject = f"the network's input {name}" if name else "the network"
                parts = self.observations.describe_size(name)
                message = f"{subject} takes {taken} numbers, but the observations have a size of {size} ({parts})"
                hint = "Correct `observations` or `history`. policy_check looks for a change that gives the right size."
                raise SizeError(message, hint)
        self._check_output_size(network.output_size or len(config.joints))

    def try_network(self) -> None:
        """Call the network once, and raise if a size is wrong. A TorchScript file does not state its sizes."""
        zeros = {name: np.zeros(size, np.float32) for name, size in self.observations.sizes.items()}
        self._check_output_size(len(self.network.run(zeros, self.network.initial_state)[0]))

    def _check_output_size(self, size: int) -> None:
        if size != len(self.config.joints):
            message = f"the network's output has a size of {size}, but `joints` lists {len(self.config.joints)} joints"
            raise SizeError(message, "List the joints that the network acts on, in its order.")

    @cached_property
    def is_commanded(self) -> bool:
        """Whether it observes a command at all."""
        return any(term.term in GOAL_TERMS for term in self.config.observations)

    def first_memory(self) -> Memory:
        """The memory before the first action."""
        zeros = np.zeros(len(self.config.joints))
        return Memory(0, None, self.network.initial_state, Action(zeros, zeros, self.actions.offset))

    def checked_command(self, given: Sequence[float] | None) -> Array:
        """Check a user's command. With none, give the JSON's default, or else a velocity of 0."""
        settings = self.config.command
        elements = COMMAND_ELEMENTS[settings.kind]
        values = settings.default if given is None else given
        if values is None and (settings.kind == "velocity" or not self.is_commanded):
            values = [float(name == "qw") for name in elements]
        if values is None or len(values) != len(elements):
            count = "none is given" if values is None else f"{len(values)} are given"
            message = f"this policy's command is a {settings.kind} of {len(elements)} numbers, but {count}"
            raise BadArgumentError(message, f"Give `command` as [{', '.join(elements)}].")
        command = np.array(values, float)
        if "qw" in elements:
            checked_rotation(command[-4:], "the command's quaternion")
            command[-4:] = normalized(command[-4:])
        return command

    def act(self, state: RobotState, memory: Memory) -> Memory:
        """Take one action. Its targets are in the new memory."""
        history = self.observations.remember(memory.history, self.observations.frame(state))
        output, recurrent = self.network.run(self.observations.inputs(history), memory.recurrent)
        self._check_output_size(len(output))
        if not np.isfinite(output).all():
            joints = join_names(np.array(self.config.joints)[~np.isfinite(output)])
            message = f"the network's output is not finite for {joints}, at {memory.steps * self.config.dt:.3g} s"
            hint = (
                f"Its largest input was {np.abs(history).max():.3g}. If that is ordinary, the weights or the "
                "normaliser hold a NaN or a zero: export an earlier checkpoint. If not, check the terms' scales."
            )
            raise NotFiniteError(message, hint)
        return Memory(memory.steps + 1, history, recurrent, self.actions.apply(output, state), state.body_pose)
