"""Spreads one run over several GPUs or nodes, through torch.distributed.run."""

import argparse
import re
from dataclasses import replace

from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.settings import words_of
from dex_isaac_mcp.train.host.runs.state import TORCH_LAUNCHER
from dex_isaac_mcp.train.host.trainers.base import Trainer
from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment
from dex_isaac_mcp.train.tools.runs import Start


def check(request: Start, trainer: Trainer, environment: JobEnvironment, is_steered: bool) -> list[str]:
    """Refuse a run that cannot be spread as asked, and warn of GPUs and nodes that would go unused.

    Args:
        is_steered: Whether the run begins with a curriculum or with live changes.
    """
    if request.world_size > 1:
        _require_distributable(request, trainer, environment, is_steered)
    warnings = _allocation_warnings(request, environment) if environment.runner_name == "slurm" else []
    if request.world_size == 1 and "--distributed" in request.extra_args:
        warnings.append("--distributed alone starts one process on one GPU. Give `processes`, one for each GPU.")
    return warnings


def node_command(request: Start, command: list[str]) -> list[str]:
    """Turn a Python command into the one that each node runs. A run of one process keeps its command."""
    if request.world_size == 1:
        return command
    python, *script = command
    flags = [f"--nnodes={request.nodes or 1}", f"--nproc_per_node={request.processes or 1}"]
    if _has_several_nodes(request):
        flags += ["--rdzv_backend=c10d", f"--rdzv_id={request.run_name}", "--rdzv_endpoint", supervisor.ENDPOINT]
    else:
        flags += ["--standalone", "--local_addr=127.0.0.1"]
    return [python, "-m", TORCH_LAUNCHER, *flags, "--", *script]


def with_nodes(request: Start, environment: JobEnvironment) -> JobEnvironment:
    """Make the environment ask Slurm for the nodes that the run needs."""
    if not _has_several_nodes(request):
        return environment
    return replace(environment, sbatch_args=(*environment.sbatch_args, *_one_task_per_node(request)))


def on_each_node(request: Start, job: Job) -> Job:
    """Run a job's command on every node. The supervisor stays on the first, and so gets the output of all."""
    if not _has_several_nodes(request):
        return job
    srun = ["srun", *_one_task_per_node(request), "--kill-on-bad-exit=1", "--export=ALL"]
    return replace(job, command=(*srun, *job.command))


def _has_several_nodes(request: Start) -> bool:
    return (request.nodes or 1) > 1


def _one_task_per_node(request: Start) -> list[str]:
    return [f"--nodes={request.nodes}", f"--ntasks={request.nodes}", "--ntasks-per-node=1"]


def _require_distributable(request: Start, trainer: Trainer, environment: JobEnvironment, is_steered: bool) -> None:
    device = environment.device
    if not trainer.can_distribute:
        message = f"the {trainer.name} trainer runs in one process, and cannot be started through {TORCH_LAUNCHER}"
        hint = "Leave out `processes` and `nodes`. They are for Isaac Lab's trainers and for your own script."
        raise UnsupportedError(message, hint)
    if _has_several_nodes(request) and environment.runner_name != "slurm":
        message = f"the {environment.runner_name} runner has one node"
        raise BadArgumentError(message, 'Give runner="slurm", or leave out `nodes`.')
    if device == "cpu" and not trainer.can_distribute_on_cpu:
        message = f"{trainer.package} trains in several processes only on GPUs, and this run would use the CPU"
        hint = "Leave out `processes` and `nodes`, or run it where there are GPUs and leave out `device`."
        raise UnsupportedError(message, hint)
    if device not in (None, "cpu"):
        hint = "Leave out `device`: each process takes the GPU of its own rank."
        raise BadArgumentError(f"{request.world_size} processes cannot share the one device {device}", hint)
    if is_steered:
        hint = "A change would reach only its first process. Leave out `processes` and `nodes`."
        raise UnsupportedError("a run of several processes takes no curriculum and no live changes", hint)


def _allocation_warnings(request: Start, environment: JobEnvironment) -> list[str]:
    """Compare the nodes and GPUs that sbatch is asked for with those that the run would use."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (("--nodes", "-N"), ("--gpus", "-G"), ("--gpus-per-node",), ("--gres",)):
        parser.add_argument(*names, nargs="?")
    slurm = environment.settings.slurm
    uses_gpus = environment.device != "cpu"
    words = [f"--gpus={slurm.gpus}"] if uses_gpus else []
    asked, _ = parser.parse_known_args([*words, *words_of("SLURM_ARGS", slurm.args), *environment.sbatch_args])

    warnings = []
    nodes = request.nodes or 1
    if nodes == 1:
        fewest_nodes = (asked.nodes or "").partition("-")[0]
        nodes = _total(fewest_nodes) or 1
        if nodes > 1:
            warnings.append(f"Slurm is asked for {nodes} nodes, but the run uses one. Give `nodes` to use them all.")
    gpu_resources = [entry for entry in (asked.gres or "").split(",") if entry.partition(":")[0] == "gpu"]
    gpus_per_node = _total(asked.gpus_per_node) or _total(",".join(gpu_resources))
    gpus = _total(asked.gpus) or nodes * gpus_per_node
    if uses_gpus and max(gpus, 1) != request.world_size:
        warnings.append(
            f"Slurm is asked for {gpus} GPUs, but the run has {request.world_size} process(es), and each takes one "
            "GPU. Give `processes` and sbatch's --gpus-per-node the same number."
        )
    return warnings


def _total(text: str | None) -> int:
    """Add up a Slurm list such as `2`, `a100:2,v100:1` or `gpu`. An entry with no number counts once."""
    total = 0
    for entry in filter(None, (text or "").split(",")):
        match = re.search(r"(?:^|:)([0-9]{1,6})$", entry)
        total += int(match[1]) if match else 1
    return total
