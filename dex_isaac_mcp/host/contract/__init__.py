"""The engine contract: the checks that every engine must pass, against answers that are known in closed form.

`dex-isaac selftest` runs it on a user's machine, and the test suite runs it on each engine. A check's name is what
the selftest prints. The checks take few steps, because Isaac Lab on a CPU manages only tens of steps a second.
"""

from dex_isaac_mcp.host.contract.joints import JOINT_CHECKS
from dex_isaac_mcp.host.contract.runner import ContractError, ContractRunner
from dex_isaac_mcp.host.contract.scenes import SCENE_CHECKS

__all__ = ["CHECKS", "SCENE_CHECKS", "ContractError", "ContractRunner"]

CHECKS = (*JOINT_CHECKS, *SCENE_CHECKS)
