"""The tools that write a policy JSON: from someone's description of a network, or from a run."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Json, arg, out
from dex_isaac_mcp.settings import RunnerName
from dex_isaac_mcp.train.tools.policies import CHECKPOINT_HELP, Unfinished
from dex_isaac_mcp.train.tools.runs import RunCommand

_PATH = "The policy JSON to write. By default it goes into the outputs folder."


@frozen
class PolicyImported:
    """A policy JSON that was made from a description."""

    verdict: str
    path: str = out("The policy JSON.")
    format: str = out("What the description was found to be.")
    joints: list[str] = out("The joints that the actions are for, in the network's order.")
    observations: list[str] = out("The terms, in order.")
    observation_size: int = out("How many numbers the network gets.")
    worked_out: list[str] = out("What the description leaves out, and how each was decided.")
    missing: list[str] = out("The keys that the JSON still needs before it can run: `network`, `robot` or none.")
    warnings: list[str] | None = out(optional=True)


@frozen
class ImportPolicy(Command, tool="policy_import", host=True, result=PolicyImported, effect="write"):
    """Write a policy JSON, which policy_run needs, from the description that came with a network.

    It reads Isaac Lab's IO descriptors, env.yaml and LEAPP, mjlab's ONNX metadata, and Unitree's deploy.yaml. What
    the description leaves out is worked out and listed, or asked for by name. No YAML tag is executed. Follow it with
    policy_check.
    """

    network: str | None = arg(
        "The ONNX or TorchScript file. A LEAPP description names its own. TorchScript is a program: give only a file "
        "that you trust.",
        None,
        fewest=1,
        is_path=True,
    )
    robot: str | None = arg(
        "A robot JSON, a model file or a robot's name. env.yaml and deploy.yaml need it for the joints' names.",
        None,
        fewest=1,
        is_path=True,
    )
    config: str | None = arg(
        "The description, a YAML file. Omit it for an ONNX file from mjlab, which holds its own.",
        None,
        fewest=1,
        is_path=True,
    )
    path: str | None = arg(_PATH, None, fewest=1)
    known: dict[str, Json] = arg(
        'Keys of the policy JSON that you know, such as {"dt": 0.02}. They replace what the description says.', {}
    )
    terms: dict[str, Json] = arg(
        "What the description's own observation terms are, by their names there: a term's name, or its object in a "
        'policy JSON, as in {"phase": {"term": "clock_sin", "period": 0.8}}, or a list of those.',
        {},
    )
    overwrite: bool = arg("Whether a file at `path` may be replaced.", False)


@frozen
class PolicyExported:
    """The files of an exported policy."""

    verdict: str
    path: str = out("The policy JSON.")
    network: str = out("The ONNX file, with the normaliser inside and no exploration noise.")
    description: str = out("A Markdown file that describes every input and output, for use without this package.")
    checkpoint: str = out("The checkpoint that was exported.")
    can_run: bool = out("Whether policy_run can run it. If not, the verdict says why.")
    largest_difference: float | None = out("Between the ONNX file's outputs and the trainer's, on test inputs.")
    warnings: list[str] | None = out(optional=True)


@frozen
class ExportPolicy(RunCommand, tool="policy_export", host=True, result=PolicyExported | Unfinished, effect="write"):
    """Export a trained policy to ONNX, with a policy JSON and a description of every input and output.

    It works for runs of the built-in trainer, of rsl_rl and skrl on Isaac Lab, and of mjlab.
    """

    checkpoint: str | None = arg(CHECKPOINT_HELP, None, fewest=1, is_path=True)
    path: str | None = arg(f"{_PATH} The other files go beside it, under its name.", None, fewest=1)
    overwrite: bool = arg("Whether files that are there may be replaced.", False)
    task: str | None = arg("The run's task. Only a run that train_start did not begin may need it.", None, fewest=1)
    runner: RunnerName | None = arg("Where the job runs. By default, where the run was trained.", None)
    timeout: float = arg(
        "How long to wait for the job, in seconds. The job goes on after that, and the same call again waits for it.",
        600,
        low=0,
        high=limits.WAIT_SECONDS,
    )
