"""Improve a policy by experiments, starting from a reward that pays more for doing nothing than for reaching.

It trains three experiments, each with three seeds or more, on the CPU, in about five minutes. An agent would choose
each hypothesis from what exp_status says. Here the hypotheses are written out, but the verdicts are computed.
"""

from typing import Any

from dex_isaac_mcp.host import Host

GOAL = "idle-arm"


def run_experiment(host: Host, **proposal: Any) -> dict[str, Any]:
    """Propose an experiment, run it, and wait for its verdict."""
    proposed = host.call("exp_propose", goal=GOAL, **proposal)
    result = host.call("exp_run", id=proposed["id"], wait=3600)
    print(f"{result['id']} is {result['state']}. {result.get('why', '')}", flush=True)
    return result


def conclude(host: Host, result: dict[str, Any], **lessons: str) -> None:
    """Record the lesson that was written for the experiment's verdict, if there is one."""
    host.call(
        "exp_conclude",
        id=result["id"],
        conclusion=lessons.get(result["verdict"], "The verdict was not the one expected."),
    )


def main() -> None:
    host = Host()
    host.call(
        "exp_goal",
        name=GOAL,
        task="Reach",
        criteria=[{"metric": "success", "op": ">=", "value": 0.8}],
        guards=[{"metric": "distance", "op": "<=", "value": 0.05}],
        episodes=100,
        settings={"robot": "arm", "max_iterations": 120, "env.goal_size": 0.25, "reward.joint_speed.weight": -5000},
    )
    for finding in host.call("exp_audit", goal=GOAL)["findings"]:
        print(f"{finding['code']}: {finding['message']}", flush=True)

    baseline = run_experiment(
        host,
        observation="The audit says that doing nothing earns more than reaching the goal.",
        hypothesis="The reward as it stands does not teach the arm to reach.",
        prediction="Success stays near that of an idle arm.",
    )
    conclude(host, baseline, inconclusive="The baseline does not learn to reach.")

    exploring = run_experiment(
        host,
        observation="The baseline hardly ever gets to the goal.",
        hypothesis="The policy explores too little to find the reward at the goal.",
        changes={"agent.entropy_loss_scale": 0.01},
        prediction="With a bonus for exploring, it reaches the goal in half of the episodes.",
        expect="success >= 0.5",
        falsifier="Success stays where it was.",
        risk="More noise costs more of the speed penalty.",
    )
    conclude(host, exploring, falsified="Exploration is not what is missing: moving does not pay.")

    cheaper = run_experiment(
        host,
        observation="joint_speed is most of the reward, and the audit names it as what favours idling.",
        hypothesis="The speed penalty outweighs all that reaching earns.",
        changes={"reward.joint_speed.weight": -0.1},
        prediction="With the penalty small, success passes 80%.",
        expect="success >= 0.8",
        falsifier="The arm still does not reach.",
        risk="The arm may move abruptly.",
    )
    conclude(host, cheaper, validated="The speed penalty was the cause. With it small, the arm reaches.")

    if host.call("exp_status", goal=GOAL)["met"]:
        how = "The audit showed that the speed penalty made idling pay. More exploration did not help; cutting it did."
        host.call("exp_note", goal=GOAL, kind="summary", text=how)
    report = host.call("exp_report", goal=GOAL)
    print(report["summary"], report["path"])


if __name__ == "__main__":
    main()
