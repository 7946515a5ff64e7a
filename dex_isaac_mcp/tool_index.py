"""The one index of tools: where each is declared, and which function handles it in which process.

Entries are import paths below this package, as `MODULE:NAME`. A call imports only what it needs, which keeps the CLI
quick and the daemon's libraries out of the host. `tests/test_tool_index.py` resolves every entry.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.errors import BadRequestError, did_you_mean, short_repr


class Entry(NamedTuple):
    """The import paths of a command's declaration and of its handler."""

    declaration: str
    handler: str | None
    is_in_daemon: bool

    def load_declaration(self) -> type[Command]:
        declaration: type[Command] = _load(self.declaration)
        return declaration

    def load_handler(self) -> Callable[..., object]:
        handler: Callable[..., object] = _load(str(self.handler))
        return handler


def in_host(declaration: str, handler: str) -> Entry:
    """A tool that runs in the caller's process. Its handler takes `(command, call)`, and must be light."""
    return Entry(declaration, handler, is_in_daemon=False)


def in_daemon(declaration: str, handler: str) -> Entry:
    """A command that runs on the daemon's main thread. Its handler takes `(command, bench, progress)`."""
    return Entry(declaration, handler, is_in_daemon=True)


TOOLS = {
    "sim_status": in_host("sim.tools.session:GetSimStatus", "sim.host.forwarding:status"),
    "sim_up": in_host("sim.tools.session:Up", "sim.host.lifecycle:up"),
    "sim_down": in_host("sim.tools.session:Down", "sim.host.lifecycle:down"),
    "sim_reload": in_host("sim.tools.session:Reload", "sim.host.lifecycle:reload"),
    "sim_reset": in_daemon("sim.tools.session:Reset", "sim.handlers.session:reset"),
    "sim_inspect_joints": in_daemon("sim.tools.session:InspectJoints", "sim.handlers.session:inspect_joints"),
    "sim_get_joint_state": in_daemon("sim.tools.motion:GetJointState", "sim.handlers.motion:get_joint_state"),
    "sim_get_stats": in_daemon("sim.tools.motion:GetStats", "sim.handlers.motion:get_stats"),
    "sim_set_targets": in_daemon("sim.tools.motion:SetTargets", "sim.handlers.motion:set_targets"),
    "sim_list_poses": in_daemon("sim.tools.motion:ListPoses", "sim.handlers.motion:list_poses"),
    "sim_set_pose": in_daemon("sim.tools.motion:SetPose", "sim.handlers.motion:set_pose"),
    "sim_step": in_daemon("sim.tools.motion:Step", "sim.handlers.motion:step"),
    "sim_play": in_daemon("sim.tools.motion:Play", "sim.handlers.motion:play"),
    "sim_wave": in_daemon("sim.tools.motion:Wave", "sim.handlers.motion:run_wave"),
    "sim_range_test": in_daemon("measure.tools.range_test:RangeTest", "measure.handlers.trials:run_range_test"),
    "sim_set_params": in_daemon("sim.tools.gains:SetParams", "sim.handlers.gains:set_params"),
    "sim_set_coupling": in_daemon("sim.tools.gains:SetCoupling", "sim.handlers.gains:set_coupling"),
    "sim_sweep": in_daemon("measure.tools.sweep:Sweep", "measure.handlers.trials:run_sweep"),
    "sim_step_response": in_daemon("measure.tools.response:StepResponse", "measure.handlers.trials:run_step_response"),
    "sim_autotune": in_daemon("measure.tools.response:Autotune", "measure.handlers.trials:run_autotune"),
    "sim_snapshot": in_daemon("sim.tools.snapshots:Snapshot", "sim.handlers.snapshots:snapshot"),
    "sim_restore": in_daemon("sim.tools.snapshots:Restore", "sim.handlers.snapshots:restore"),
    "sim_trace": in_daemon("measure.tools.trace:Trace", "measure.handlers.trace:trace"),
    "sim_stress_test": in_daemon("measure.tools.stress:StressTest", "measure.handlers.trials:run_stress_test"),
    "sim_grasp_test": in_daemon("measure.tools.grasp:GraspTest", "measure.handlers.trials:run_grasp_test"),
    "sim_identify": in_daemon("measure.tools.identify:Identify", "measure.handlers.trials:run_identify"),
    "sim_compare": in_host("measure.tools.compare:CompareEngines", "measure.host.compare:compare"),
    "sim_report": in_host("measure.tools.report:Report", "measure.host.report:report"),
    "sim_add_robot": in_daemon("sim.tools.scene:AddRobot", "sim.handlers.scene:add_robot"),
    "sim_observe": in_daemon("sim.tools.observe:Observe", "sim.handlers.observe:observe"),
    "sim_add_sensor": in_daemon("sim.tools.observe:AddSensor", "sim.handlers.observe:add_sensor"),
    "sim_set_state": in_daemon("sim.tools.scene:SetState", "sim.handlers.scene:set_state"),
    "sim_apply_force": in_daemon("sim.tools.scene:ApplyForce", "sim.handlers.scene:apply_force"),
    "sim_set_payload": in_daemon("sim.tools.scene:SetPayload", "sim.handlers.scene:set_payload"),
    "sim_ik": in_daemon("motion.tools:SolveIk", "motion.handlers:solve_ik"),
    "sim_move_to": in_daemon("motion.tools:MoveTo", "motion.handlers:move_to"),
    "sim_pick": in_daemon("motion.tools:Pick", "motion.handlers:pick"),
    "sim_place": in_daemon("motion.tools:Place", "motion.handlers:place"),
    "sim_spawn_object": in_daemon("sim.tools.props:SpawnObject", "sim.handlers.props:spawn_object"),
    "sim_list_objects": in_daemon("sim.tools.props:ListObjects", "sim.handlers.props:list_objects"),
    "sim_remove_object": in_daemon("sim.tools.props:RemoveObject", "sim.handlers.props:remove_object"),
    "sim_get_contacts": in_daemon("sim.tools.props:GetContacts", "sim.handlers.props:get_contacts"),
    "sim_set_camera": in_daemon("sim.tools.pictures:SetCamera", "sim.handlers.pictures:set_camera"),
    "sim_screenshot": in_daemon("sim.tools.pictures:Screenshot", "sim.handlers.pictures:screenshot"),
    "sim_frame_robot": in_daemon("sim.tools.pictures:FrameRobot", "sim.handlers.pictures:frame_robot"),
    "sim_set_capture_camera": in_daemon(
        "sim.tools.pictures:SetCaptureCamera", "sim.handlers.pictures:set_capture_camera"
    ),
    "sim_set_backdrop": in_daemon("sim.tools.pictures:SetBackdrop", "sim.handlers.pictures:set_backdrop"),
    "sim_capture": in_daemon("sim.tools.pictures:Capture", "sim.handlers.pictures:capture"),
    "sim_record_start": in_daemon("sim.tools.pictures:RecordStart", "sim.handlers.pictures:record_start"),
    "sim_record_caption": in_daemon("sim.tools.pictures:RecordCaption", "sim.handlers.pictures:record_caption"),
    "sim_record_stop": in_daemon("sim.tools.pictures:RecordStop", "sim.handlers.pictures:record_stop"),
    "robot_list": in_host("robot.tools:ListRobots", "robot.host:list_robots"),
    "robot_check": in_host("robot.tools:Check", "robot.host:check_robot"),
    "robot_init": in_host("robot.tools:Init", "robot.host:init_robot"),
    "robot_attach": in_host("robot.tools:Attach", "robot.host:attach_robot"),
    "robot_edit": in_host("robot.tools:Edit", "robot.host:edit_robot"),
    "robot_export": in_host("robot.tools:Export", "robot.host:export_robot"),
    "task_init": in_host("train.tools.tasks:InitTask", "train.host.tasks:init_task"),
    "task_export": in_host("train.tools.tasks:ExportTask", "train.host.task_export:export_task"),
    "train_start": in_host("train.tools.runs:Start", "train.host.handlers:start"),
    "train_list": in_host("train.tools.runs:ListRuns", "train.host.handlers:list_runs"),
    "train_status": in_host("train.tools.runs:GetRunStatus", "train.host.handlers:status"),
    "train_logs": in_host("train.tools.runs:GetLogs", "train.host.handlers:logs"),
    "train_checkpoints": in_host("train.tools.runs:GetCheckpoints", "train.host.handlers:checkpoints"),
    "train_stop": in_host("train.tools.runs:Stop", "train.host.handlers:stop"),
    "train_wait": in_host("train.tools.runs:Wait", "train.host.handlers:wait"),
    "train_tasks": in_host("train.tools.runs:ListTasks", "train.host.tasks:list_tasks"),
    "train_metrics": in_host("train.tools.metrics:GetMetrics", "train.host.read_metrics:metrics"),
    "train_plot": in_host("train.tools.metrics:Plot", "train.host.figures:plot"),
    "train_compare": in_host("train.tools.metrics:CompareRuns", "train.host.figures:compare"),
    "train_eval": in_host("train.tools.policies:Evaluate", "train.host.handlers:evaluate"),
    "train_play": in_host("train.tools.policies:PlayPolicy", "train.host.handlers:play"),
    "live_status": in_host("live.tools.record:GetLiveStatus", "live.host.record:status"),
    "live_metrics": in_host("live.tools.record:GetLiveMetrics", "live.host.metrics:metrics"),
    "live_knobs": in_host("live.tools.record:GetKnobs", "live.host.record:knobs"),
    "live_events": in_host("live.tools.record:GetEvents", "live.host.record:events"),
    "live_set": in_host("live.tools.steering:SetKnobs", "live.host.steering:set_knobs"),
    "live_add_reward": in_host("live.tools.steering:AddReward", "live.host.steering:add_reward"),
    "live_curriculum": in_host("live.tools.steering:Curriculum", "live.host.steering:curriculum"),
    "live_checkpoint": in_host("live.tools.steering:ManageCheckpoints", "live.host.steering:checkpoint"),
    "live_control": in_host("live.tools.steering:ControlRun", "live.host.steering:control"),
    "live_look": in_host("live.tools.watching:Look", "live.host.watching:look"),
    "live_diagnose": in_host("live.tools.watching:Diagnose", "live.host.watching:diagnose"),
    "policy_run": in_host("policy.tools.run:RunPolicy", "policy.host.running:run"),
    "policy_check": in_host("policy.tools.testing:CheckPolicy", "policy.host.handlers:check"),
    "policy_stress": in_host("policy.tools.testing:StressPolicy", "policy.host.handlers:stress"),
    "policy_import": in_host("policy.tools.files:ImportPolicy", "policy.host.handlers:import_policy"),
    "policy_export": in_host("policy.tools.files:ExportPolicy", "policy.host.handlers:export"),
    "exp_goal": in_host("experiments.tools.loop:SetGoal", "experiments.host.goals:set_goal"),
    "exp_audit": in_host("experiments.tools.loop:AuditReward", "experiments.host.auditing:audit"),
    "exp_propose": in_host("experiments.tools.loop:Propose", "experiments.host.proposals:propose"),
    "exp_run": in_host("experiments.tools.loop:RunExperiment", "experiments.host.running:run"),
    "exp_search": in_host("experiments.tools.search:RunSearch", "experiments.host.searching:search"),
    "exp_conclude": in_host("experiments.tools.loop:Conclude", "experiments.host.notes:conclude"),
    "exp_note": in_host("experiments.tools.loop:AddNote", "experiments.host.notes:add_note"),
    "exp_status": in_host("experiments.tools.loop:GetGoalStatus", "experiments.host.status:status"),
    "exp_report": in_host("experiments.tools.loop:WriteReport", "experiments.host.report:report"),
    "env_make": in_host("gym_tools.tools:Make", "gym_tools.host:run"),
    "env_step": in_host("gym_tools.tools:StepEnv", "gym_tools.host:run"),
    "env_control": in_host("gym_tools.tools:Control", "gym_tools.host:run"),
}

# Commands on the daemon's socket that are no tool. Its socket thread answers those with no handler.
WIRE_ONLY = {
    "ping": Entry("sim.tools.wire:Ping", None, is_in_daemon=True),
    "load_id": Entry("sim.tools.wire:GetLoadId", None, is_in_daemon=True),
    "cancel": Entry("sim.tools.wire:Cancel", None, is_in_daemon=True),
    "pause": in_daemon("sim.tools.wire:Pause", "sim.handlers.motion:pause"),
    "reset_stats": in_daemon("sim.tools.wire:ResetStats", "sim.handlers.motion:reset_stats"),
    "load": in_daemon("sim.tools.wire:Load", "sim.handlers.session:load"),
    "tuned": in_daemon("sim.tools.wire:GetTuned", "sim.handlers.session:tuned"),
    "dossier": in_daemon("measure.tools.report:GetReportData", "measure.handlers.report:get_report_data"),
    "run_policy": in_daemon("policy.tools.run:RunInDaemon", "policy.handlers:run_policy"),
    "watch_frame": in_daemon("watch.tools:WatchFrame", "watch.handlers:watch_frame"),
    "watch_details": in_daemon("watch.tools:WatchDetails", "watch.handlers:watch_details"),
    "shutdown": in_daemon("sim.tools.wire:Shutdown", "sim.handlers.session:shutdown"),
}


def group_of(tool: str) -> str:
    """The first word of a tool's name, such as `sim` or `train`."""
    return tool.partition("_")[0]


GROUPS = tuple(dict.fromkeys(map(group_of, TOOLS)))


def tools(groups: Iterable[str] = GROUPS) -> Iterator[type[Command]]:
    """The declarations of the tools in these groups."""
    wanted = set(groups)
    return (entry.load_declaration() for name, entry in TOOLS.items() if group_of(name) in wanted)


def find_tool(name: str) -> type[Command]:
    """The declaration of a tool, by its name."""
    if name not in TOOLS:
        raise BadRequestError(
            f"unknown tool {short_repr(name)}", f"{did_you_mean(name, TOOLS)}`dex-isaac tools` lists them."
        )
    return TOOLS[name].load_declaration()


@cache
def wire_commands() -> dict[str, type[Command]]:
    """The declarations of all that the daemon's socket takes, by their names there."""
    declarations = [*tools(["sim"]), *(entry.load_declaration() for entry in WIRE_ONLY.values())]
    return {command.spec.wire: command for command in declarations if command.spec.wire}


def find_wire(name: str) -> type[Command]:
    """The declaration of a command, by its name on the daemon's socket."""
    known = wire_commands()
    if name in known:
        return known[name]
    tool = name if group_of(name) in GROUPS else f"sim_{name}"
    if tool in TOOLS and not find_tool(tool).spec.wire:
        hint = f"Call {tool} through MCP, the CLI or dex_isaac_mcp.host.Host."
        raise BadRequestError(f"{name!r} is the host's command, not the daemon's", hint)
    hint = f"{did_you_mean(name.removeprefix('sim_'), known)}On the wire, the tool sim_X is the command X."
    raise BadRequestError(f"unknown command {short_repr(name)}", hint)


def daemon_handlers() -> dict[type[Command], Callable[..., object]]:
    """Import the handler of every command that the daemon's main thread runs."""
    entries = [entry for entry in (*TOOLS.values(), *WIRE_ONLY.values()) if entry.is_in_daemon and entry.handler]
    return {entry.load_declaration(): entry.load_handler() for entry in entries}


def _load(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"{__package__}.{module}"), name)
