"""The MCP prompts: the order in which an agent should use the tools for a whole job."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr


class Prompt(NamedTuple):
    """`arguments` are by name, each with its description and its default. One with no default is required.

    It is offered where its `main_tool` is on.
    """

    description: str
    arguments: dict[str, tuple[str, str | None]]
    text: str
    main_tool: str


LOOP = """\
You supply the ideas. The exp_* tools keep the record and compute every verdict.

Begin with exp_status, which lists the goals, and for one gives the step that is due as `next` and `how`. From it you
can go on with another agent's work; iterations.md, in its `folder`, has every proposal in full.

1. Fix the goal with exp_goal: criteria on evaluation metrics, and guards against the ways to cheat on them. For a
   biped, guard single_support and alternation. train_tasks lists a task's overrides. Revise a goal only on the
   user's word, with `why`.
2. exp_audit the reward. If idling, acting at random or quitting pays, that is your first hypothesis.
3. Analyse the last run: in exp_status, the distance to the goal, reward shares, terminations and trends; and
   train_play, to see what the policy does. The first proposal is a baseline, with no changes.
4. Choose one hypothesis, and exp_propose it before you change anything: observation, hypothesis, one change,
   prediction, falsifier and risk. `expect` makes the prediction checkable, and `stop_if` ends a hopeless run early.
   `start` fine-tunes or resumes the parent. For an edit of code, declare the files as the change `code`, then edit.
5. exp_run it, and call that again with `wait` until it has a verdict. It does the smoke run, Go or No-Go, the full
   run and the evaluation. Give several `seeds` where the difference is small. An interrupted run says nothing of the
   hypothesis: mend the cause, and exp_run it with no `wait`.
6. exp_conclude with the one line that was learnt. A falsified hypothesis is a result: unless it meets the
   goal, undo its edit of code. Look into whatever is `undeclared`.
7. Go back to 3. After three No-Gos in a row, first write a retrospective with exp_note.

Record what the user says as exp_note kind=feedback, and your reply as kind=answer. The loop ends in two ways only:
`met` is true, and you write kind=summary and give the user exp_report's page; or the user ends it, kind=stop. If you
cannot go on, record why and what the user must decide as kind=blocked, and ask.

Never judge by a training curve. Give only figures that a tool returned, with their intervals."""

PROMPTS = {
    "bring_up_robot": Prompt(
        "From a model file to a robot that loads, covers its range and survives rough commands.",
        {"robot": ("A model file, a robot JSON, or a name from robot_list.", None)},
        """Bring up the robot {robot}.

1. robot_check it. Deal with every error, and tell me of each warning.
2. Unless it is a robot JSON already, robot_init writes one. sim_up with that (sim_reload if a simulator is up), read
   the warnings, and look at sim_screenshot.
3. sim_range_test. Act on the cause of each entry in `blocked`: more stiffness cures no contact and no effort limit.
   An entry whose `when` is not `always` is often only a pose to avoid.
4. sim_stress_test. For a hand or a gripper, also sim_grasp_test.
5. sim_report, and give me its path, what you changed, and what is still wrong.

Change the robot JSON, not the model, unless I agree. Give only figures that a tool returned.""",
        "sim_range_test",
    ),
    "tune_robot": Prompt(
        "Tune a robot's gains to a goal, check them on PhysX, and save them.",
        {
            "robot": ("A model file, a robot JSON, or a name from robot_list.", "the one that is loaded"),
            "goal": ("As in: settle in 0.2 s with 2% overshoot.", "whatever sim_autotune picks"),
        },
        """Tune the gains of this robot: {robot}. The goal: {goal}.

1. sim_status; load the robot if need be. sim_range_test first: no gain cures a contact or a weak motor.
2. If I have a log of the real robot, sim_identify gives its friction and armature, for the robot JSON.
3. sim_snapshot, then sim_autotune with the goal and apply=true. Where a joint is not `met`, tell me the limit that
   binds and the best that can be had. Do not raise a limit of the real hardware without asking me.
4. The gains are the softest that do it. If the robot must carry or grip, lower max_error, and see sim_grasp_test.
5. sim_compare, to see whether they hold on PhysX, and sim_stress_test. sim_restore undoes the tuning.
6. robot_export saves the gains, and sim_report shows them before and after.

Give only figures that a tool returned.""",
        "sim_autotune",
    ),
    "improve_policy": Prompt(
        "From a goal to a policy that meets it in evaluation, one hypothesis at a time.",
        {"goal": ("A goal's name; or in words, as: on Reach, succeed in 80% of episodes.", None)},
        "Train until this goal is met: {goal}.\n\n" + LOOP,
        "exp_goal",
    ),
}


def filled(name: str, given: Mapping[str, str]) -> str:
    """A user's text is quoted, so that it reads as a value."""
    if name not in PROMPTS:
        raise NotFoundError(
            f"unknown prompt {short_repr(name)}", f"{did_you_mean(name, PROMPTS)}They are: {join_names(PROMPTS)}."
        )
    prompt = PROMPTS[name]
    values = {
        key: json.dumps(given[key], ensure_ascii=False) if given.get(key) else usual
        for key, (_, usual) in prompt.arguments.items()
    }
    if wrong := [key for key in (*given, *values) if values.get(key) is None]:
        raise BadArgumentError(
            f"{join_names(dict.fromkeys(wrong))} is missing or unknown", f"{name} takes: {join_names(values)}."
        )
    return prompt.text.format(**values)
