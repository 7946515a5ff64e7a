"""The MCP prompts. Each tells an agent which tools to call for a whole job, and in what order."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, join_names, not_found
from dex_isaac_mcp.frontends.mcp.instructions import tools_named_in

Paragraph = tuple[str, ...]
"""Passages of one or more sentences. A passage is left out if it names a tool that is turned off, and the whole
paragraph is left out if its first passage is. So no passage may depend on another, except on the first."""


class Procedure(NamedTuple):
    """Instructions for a job: numbered steps, with paragraphs before and after them."""

    before: tuple[Paragraph, ...]
    steps: tuple[Paragraph, ...]
    after: tuple[Paragraph, ...]

    def render(self, enabled: Collection[str]) -> str:
        """Write the procedure for an agent that has only the `enabled` tools."""
        steps = [f"{number}. {step}" for number, step in enumerate(_render(self.steps, enabled), 1)]
        return "\n\n".join([*_render(self.before, enabled), "\n".join(steps), *_render(self.after, enabled)])


def _render(paragraphs: tuple[Paragraph, ...], enabled: Collection[str]) -> list[str]:
    def is_usable(passage: str) -> bool:
        return tools_named_in(passage).issubset(enabled)

    return [" ".join(filter(is_usable, paragraph)) for paragraph in paragraphs if is_usable(paragraph[0])]


class PromptArgument(NamedTuple):
    """An argument of a prompt. One with no default is required."""

    description: str
    default: str | None = None


class Prompt(NamedTuple):
    """A prompt, which is offered only where all of its `required_tools` are on.

    Attributes:
        request: The opening sentences, with a {placeholder} for each argument.
    """

    description: str
    arguments: dict[str, PromptArgument]
    request: str
    procedure: Procedure
    required_tools: tuple[str, ...]


_ROBOT = "A model file, a robot JSON, or the name of an example robot."

_BRING_UP = Procedure(
    before=(),
    steps=(
        ("Call robot_check on the robot. Fix every error that it finds, and tell me about each warning.",),
        ("Unless the robot is already a robot JSON, call robot_init to write one for it.",),
        (
            "Load the robot with sim_up, and read the warnings in the result.",
            "If a simulator is already running, use sim_reload instead.",
            "Look at the robot with sim_screenshot.",
        ),
        (
            "Call sim_range_test to see whether every joint reaches its limits. Each entry in `blocked` has a `cause`: "
            "fix that cause. More stiffness does not help a joint that is stopped by a contact or by its effort limit. "
            "If an entry's `when` is not `always`, it is often only a pose to avoid.",
        ),
        ("Call sim_stress_test to see whether the simulation stays stable under rough commands.",),
        ("If the robot is a hand or a gripper, call sim_grasp_test.",),
        (
            "Tell me what you changed, and what is still wrong.",
            "Call sim_report, and give me the path of the report.",
        ),
    ),
    after=(
        (
            "Make your changes in the robot JSON. Do not edit the model file unless I agree. "
            "Quote only numbers that a tool returned.",
        ),
    ),
)

_TUNE = Procedure(
    before=(),
    steps=(
        (
            "Call sim_status to see which robot is loaded.",
            "If no simulator is running, start one with sim_up.",
            "If another robot is loaded, switch with sim_reload.",
        ),
        ("Call sim_range_test before you tune, because no gain can fix a contact or a motor that is too weak.",),
        (
            "If I have a log of the real robot, call sim_identify to estimate its friction, armature and motors, and "
            "put those in the robot JSON. Otherwise set what I know of its motors with sim_set_params.",
        ),
        ("Call sim_snapshot to save the current gains.", "You can then undo the tuning with sim_restore."),
        (
            "Call sim_autotune with the goal and apply=true. For each joint whose `met` is false, tell me which limit "
            "prevents the goal, and the best result that is possible. Do not raise a limit of the real hardware "
            "without asking me.",
        ),
        (
            "The gains found are the softest that meet the goal. Tell me what `good_for` and `delay_margin` say. If "
            "the robot must carry more, or grip harder, tune again with `payloads` or `grip_force`.",
            "Check a grip with sim_grasp_test.",
        ),
        ("Call sim_compare to see whether the gains also work on PhysX.",),
        ("Call sim_stress_test to see whether the simulation stays stable under rough commands.",),
        ("Save the gains with robot_export.",),
        ("Call sim_report, which compares the robot before and after the tuning.",),
    ),
    after=(("Quote only numbers that a tool returned.",),),
)

IMPROVEMENT_LOOP = Procedure(
    before=(
        ("You supply the ideas. The exp_* tools keep the record of the experiments, and compute every verdict.",),
        (
            "Begin with exp_status. Without a goal, it lists the goals. For one goal, `next` names the step that is "
            "due and `how` says how to take it, so you can continue another agent's work. The file iterations.md in "
            "the goal's `folder` has every proposal in full.",
        ),
    ),
    steps=(
        (
            "State the goal with exp_goal. Give `criteria` on the evaluation's metrics, and `guards` that rule out "
            "ways of cheating on them. For a biped, guard the metrics single_support and alternation, so that hopping "
            "does not pass as walking. Revise a goal only when the user asks, and give the reason as `why`.",
            "To see which settings a task has, call train_tasks.",
        ),
        (
            "Check the reward with exp_audit. If doing nothing, acting at random or ending the episode early earns as "
            "much as making progress, make that your first hypothesis.",
        ),
        (
            "Analyse the last run, if there is one. exp_status gives its distance from the goal, each reward term's "
            "share, why its episodes ended, and the trends of its curves.",
            "Call train_play to see what the policy does.",
        ),
        (
            "Choose one hypothesis, and record it with exp_propose before you change anything. The first proposal is "
            "a baseline, with no changes. For each later one, give your observation, the hypothesis, one change, a "
            "prediction, the result that would disprove it (`falsifier`), and the risk. `expect` states the prediction "
            "as a criterion that is checked, `stop_if` ends a hopeless run early, and `start` fine-tunes or resumes "
            "the policy of the parent experiment. To change code, name the files under `code` in `changes`, and edit "
            "them only after proposing.",
        ),
        (
            "Start the experiment with exp_run, and then call exp_run again with `wait` until there is a verdict. It "
            "does a short smoke run, decides from that whether to go on (Go or No-Go), and then trains and evaluates "
            "three seeds, and more while the verdict is open. The baseline's `noise` says how small a change can be "
            "shown. A `lead` is not a verdict. An interrupted run says nothing about the hypothesis: fix the cause, "
            "and call exp_run without `wait` to retry.",
            "If the question is only which values of some settings or reward weights are best, call exp_search "
            "instead of proposing them one by one. Its best trial counts only once `winner` is true.",
        ),
        (
            "Call exp_conclude with one line on what you learnt. A falsified hypothesis is a result too; undo its code "
            "edit, unless the experiment meets the goal. Look into anything listed under `undeclared`: those are "
            "differences from the parent experiment that you did not propose.",
        ),
        (
            "Go back to analysing the last run. After three No-Gos in a row, first write down what they had in common, "
            "with exp_note and kind=retrospective.",
        ),
    ),
    after=(
        ("Record what the user says with exp_note and kind=feedback, and your reply with kind=answer.",),
        (
            "The loop ends in only two ways. When `met` is true, write a note with kind=summary. When the user ends "
            "the work, write a note with kind=stop. If you cannot go on, write a note with kind=blocked that says why "
            "and what the user must decide, and then ask them.",
            "Once the goal is met, give the user the page that exp_report writes.",
        ),
        (
            "Never judge a policy by its training curve. Quote only numbers that a tool returned, with their "
            "intervals and their `caveats`.",
        ),
    ),
)

PROMPTS = {
    "bring_up_robot": Prompt(
        description="Check a new robot model, load it, and test that it reaches its limits and stays stable.",
        arguments={"robot": PromptArgument(_ROBOT)},
        request="Get the robot {robot} working in the simulator.",
        procedure=_BRING_UP,
        required_tools=("sim_range_test",),
    ),
    "tune_robot": Prompt(
        description="Tune a robot's gains to meet a goal, check them on PhysX, and save them.",
        arguments={
            "robot": PromptArgument(f"{_ROBOT} By default, the loaded robot is tuned.", "the one that is loaded"),
            "goal": PromptArgument(
                "How the joints should respond, such as: settle in 0.2 s with at most 2% overshoot.",
                "the default goal of sim_autotune",
            ),
        },
        request="Tune the gains of this robot: {robot}. The goal is: {goal}.",
        procedure=_TUNE,
        required_tools=("sim_autotune",),
    ),
    "improve_policy": Prompt(
        description="Train a policy until it meets a goal in evaluation, testing one hypothesis at a time.",
        arguments={
            "goal": PromptArgument(
                "The name of an existing goal, or a new goal in words, such as: on Reach, succeed in 80% of episodes."
            )
        },
        request="Train until this goal is met: {goal}.",
        procedure=IMPROVEMENT_LOOP,
        required_tools=("exp_status", "exp_goal", "exp_propose", "exp_run", "exp_conclude", "exp_note"),
    ),
}


def offered_prompts(enabled: Collection[str]) -> dict[str, Prompt]:
    """Return the prompts that an agent with the `enabled` tools can follow, by name."""
    return {name: prompt for name, prompt in PROMPTS.items() if set(prompt.required_tools).issubset(enabled)}


def render_prompt(name: str, arguments: Mapping[str, str], enabled: Collection[str]) -> str:
    """Return a prompt's text. The user's arguments are quoted, so that they read as values."""
    if name not in PROMPTS:
        raise not_found("prompt", name, offered_prompts(enabled))
    prompt = PROMPTS[name]
    tools_off = [tool for tool in prompt.required_tools if tool not in enabled]
    if tools_off:
        message = f"the prompt {name} needs tools that ISAAC_MCP_TOOLS turns off: {join_names(tools_off)}"
        raise NotFoundError(message, "Change that setting to include them, or unset it. Then restart the MCP server.")
    hint = f"The arguments of {name} are: {join_names(prompt.arguments)}."
    values = {}
    for key, argument in prompt.arguments.items():
        values[key] = json.dumps(arguments[key], ensure_ascii=False) if arguments.get(key) else argument.default
    unknown = [key for key in arguments if key not in values]
    if unknown:
        raise BadArgumentError(f"unknown argument {join_names(unknown)}", hint)
    missing = [key for key, value in values.items() if value is None]
    if missing:
        raise BadArgumentError(f"the argument {join_names(missing)} is missing", hint)
    return f"{prompt.request.format(**values)}\n\n{prompt.procedure.render(enabled)}"
