"""Which function of this folder runs each tool. A call imports only its own, which keeps the CLI quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.host.call import Call

HANDLERS = {
    "sim_status": "simulator.status",
    "sim_up": "lifecycle.up",
    "sim_reload": "lifecycle.reload",
    "sim_down": "lifecycle.down",
    "sim_compare": "comparison.compare",
    "sim_report": "report.report",
    "robot_list": "robots.list_robots",
    "robot_check": "robots.ask",
    "robot_init": "robots.ask",
    "robot_export": "robots.ask",
    "train_start": "train.start.start",
    "train_tasks": "train.tasks.list_tasks",
    "train_list": "train.listing.list_runs",
    "train_status": "train.follow.status",
    "train_logs": "train.follow.logs",
    "train_checkpoints": "train.follow.checkpoints",
    "train_stop": "train.follow.stop",
    "train_wait": "train.follow.wait",
    "train_metrics": "train.metrics.metrics",
    "train_plot": "train.figures.plot",
    "train_compare": "train.figures.compare",
    "train_eval": "train.policies.evaluate",
    "train_play": "train.policies.play",
    "live_status": "live.record.status",
    "live_knobs": "live.record.knobs",
    "live_events": "live.record.events",
    "live_metrics": "live.metrics.metrics",
    "live_set": "live.steering.set_knobs",
    "live_add_reward": "live.steering.add_reward",
    "live_curriculum": "live.steering.curriculum",
    "live_checkpoint": "live.steering.checkpoint",
    "live_control": "live.steering.control",
    "live_look": "live.watching.look",
    "live_diagnose": "live.watching.diagnose",
    "exp_goal": "exp.goals.set_goal",
    "exp_audit": "exp.auditing.audit",
    "exp_propose": "exp.proposals.propose",
    "exp_run": "exp.running.run",
    "exp_conclude": "exp.notes.conclude",
    "exp_note": "exp.notes.add_note",
    "exp_status": "exp.status.status",
    "exp_report": "exp.report.report",
    "env_make": "envs.run",
    "env_step": "envs.run",
    "env_control": "envs.run",
}


def handler_of(command: type[Command]) -> Callable[[Any, Call], Any]:
    """A tool that is not listed goes to the daemon."""
    module, _, function = HANDLERS.get(str(command.spec.tool), "simulator.forward").rpartition(".")
    handler: Callable[[Any, Call], Any] = getattr(import_module(f"{__package__}.{module}"), function)
    return handler
