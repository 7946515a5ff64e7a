"""What the host asks of a worker for the policy_* tools."""

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.policy.tools.files import ImportPolicy, PolicyExported, PolicyImported
from dex_isaac_mcp.policy.tools.run import PolicyComparison, PolicyRun, RunPolicy
from dex_isaac_mcp.policy.tools.testing import CheckPolicy, PolicyChecked, PolicyStressed, StressPolicy
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.train.tools.policies import Finished


@frozen
class RunRequest(WorkerRequest[PolicyRun]):
    """Run a policy on an embedded engine."""

    handler = "policy.run:run_request"
    activity = "running the policy"

    command: RunPolicy


@frozen
class RobotForDaemon:
    """The flags with which a daemon starts for a policy."""

    dt: float
    ground: bool


@frozen
class RobotRequest(WorkerRequest[RobotForDaemon]):
    """Write the robot JSON for a daemon that is to run a policy, at `path`."""

    handler = "policy.run:write_robot"
    activity = "setting up the robot"

    command: RunPolicy
    path: str


@frozen
class CompareRequest(WorkerRequest[PolicyComparison]):
    """Compare two finished runs of one policy."""

    handler = "policy.compare:compare"
    activity = "comparing the runs"

    policy: str
    runs: tuple[PolicyRun, PolicyRun]


@frozen
class CheckRequest(WorkerRequest[PolicyChecked]):
    """Run policy_check."""

    handler = "policy.checking.check:check"
    activity = "checking the policy"

    command: CheckPolicy


@frozen
class StressRequest(WorkerRequest[PolicyStressed]):
    """Run policy_stress."""

    handler = "policy.stress.tolerances:stress"
    activity = "stressing the policy"

    command: StressPolicy


@frozen
class ImportRequest(WorkerRequest[PolicyImported]):
    """Run policy_import."""

    handler = "policy.importing.importer:import_policy"
    activity = "reading the description"

    command: ImportPolicy


@frozen
class DeliverRequest(WorkerRequest[PolicyExported]):
    """Check the files that an export job made, and write them with their description at `path`."""

    handler = "policy.exporting.deliver:deliver"
    activity = "checking the exported network"

    job: Finished
    path: str | None
