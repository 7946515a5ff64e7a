"""One run on several GPUs or nodes, through torch.distributed.run."""

import argparse
import re
from dataclasses import replace

from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.settings import words_of
from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment
from dex_isaac_mcp.train.tools.runs import Start

LAUNCHER = "torch.distributed.run"


def world_size(request: Start) -> int:
    """How many processes train, on all nodes together."""
    return (request.processes or 1) * (request.nodes or 1)


def check(request: Start, profile: str, site: JobEnvironment, is_steered: bool) -> list[str]:
    """Refuse a run that cannot be spread as asked, and warn of GPUs and nodes that would go unused.

    Args:
        is_steered: Whether it begins with a curriculum or with live changes.
    """
    if world_size(request) > 1:
        _require_spreadable(request, profile, site, is_steered)
    warnings = _unmatched_allocation(request, site) if site.runner_name == "slurm" else []
    if world_size(request) == 1 and "--distributed" in request.extra_args:
        warnings.append("--distributed alone starts one process on one GPU. Give `processes`, one for each GPU.")
    return warnings


def spread(request: Start, site: JobEnvironment, command: list[str]) -> tuple[JobEnvironment, list[str]]:
    """The site with the nodes that are needed, and a Python command as each node runs it."""
    if world_size(request) == 1:
        return site, command
    python, *script = command
    flags = [f"--nnodes={request.nodes or 1}", f"--nproc_per_node={request.processes or 1}"]
    if (request.nodes or 1) == 1:
        flags += ["--standalone", "--local_addr=127.0.0.1"]
    else:
        flags += ["--rdzv_backend=c10d", f"--rdzv_id={request.run_name}", "--rdzv_endpoint", supervisor.ENDPOINT]
        site = replace(site, sbatch_args=(*site.sbatch_args, *_one_task_per_node(request)))
    return site, [python, "-m", LAUNCHER, *flags, "--", *script]


def on_each_node(request: Start, job: Job) -> Job:
    """The supervisor stays on the first node, and so gets the output of all."""
    if (request.nodes or 1) == 1:
        return job
    srun = ["srun", *_one_task_per_node(request), "--kill-on-bad-exit=1", "--export=ALL"]
    return replace(job, command=(*srun, *job.command))


def _one_task_per_node(request: Start) -> list[str]:
    return [f"--nodes={request.nodes}", f"--ntasks={request.nodes}", "--ntasks-per-node=1"]


def _require_spreadable(request: Start, profile: str, site: JobEnvironment, is_steered: bool) -> None:
    if profile in ("builtin", "mjlab"):
        hint = "Leave out `processes` and `nodes`. They are for Isaac Lab's profiles and for your own script."
        raise UnsupportedError(f"the {profile} profile is not started through {LAUNCHER}", hint)
    if (request.nodes or 1) > 1 and site.runner_name != "slurm":
        raise BadArgumentError(f"the {site.runner_name} runner has one node", 'Give runner="slurm".')
    if site.device == "cpu" and profile != "script":
        hint = "Leave out `processes` and `nodes`, or run it where there are GPUs and leave out `device`."
        raise UnsupportedError("Isaac Lab trains in several processes only on GPUs, and this run has the CPU", hint)
    if site.device not in (None, "cpu"):
        hint = "Leave out `device`: each process takes the GPU of its own rank."
        raise BadArgumentError(f"{world_size(request)} processes cannot share the one device {site.device}", hint)
    if is_steered:
        hint = "Only its first process could be changed. Leave out `processes` and `nodes`."
        raise UnsupportedError("a run of several processes takes no curriculum and no live changes", hint)


def _unmatched_allocation(request: Start, site: JobEnvironment) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (("--nodes", "-N"), ("--gpus", "-G"), ("--gpus-per-node",), ("--gres",)):
        parser.add_argument(*names, nargs="?")
    slurm = site.settings.slurm
    words = [f"--gpus={slurm.gpus}"] if site.device != "cpu" else []
    asked, _ = parser.parse_known_args([*words, *words_of("SLURM_ARGS", slurm.args), *site.sbatch_args])
    used_nodes, warnings = request.nodes or 1, []
    nodes = used_nodes if used_nodes > 1 else _count((asked.nodes or "").partition("-")[0]) or 1
    if nodes > used_nodes:
        warnings.append(f"Slurm is asked for {nodes} nodes, but the run starts on one. Give `nodes` to use them all.")
    generic = [entry for entry in (asked.gres or "").split(",") if entry.partition(":")[0] == "gpu"]
    gpus = _count(asked.gpus) or nodes * (_count(asked.gpus_per_node) or _count(",".join(generic)))
    if site.device != "cpu" and max(gpus, 1) != world_size(request):
        warnings.append(
            f"Slurm is asked for {gpus} GPUs, but the run has {world_size(request)} process(es), and each takes one. "
            "Give `processes` and sbatch's --gpus-per-node the same number."
        )
    return warnings


def _count(text: str | None) -> int:
    """Of a list such as `2`, `a100:2,v100:1` or `gpu`, in which an entry with no number counts once."""
    entries = filter(None, (text or "").split(","))
    return sum(int(match[1]) if (match := re.search(r"(?:^|:)([0-9]{1,6})$", entry)) else 1 for entry in entries)
