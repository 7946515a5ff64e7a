"""Gymnasium envs that run in this process or on a server, behind one API.

Importing this package also registers the daemon's robot as `DexIsaac/Robot-v0`.
"""

from importlib.util import find_spec

from dex_isaac_mcp.errors import DependencyMissingError

if not all(map(find_spec, ("gymnasium", "httpx", "httptools"))):
    raise ModuleNotFoundError(str(DependencyMissingError.of("dex_isaac_mcp.gym", "gym")), name="gymnasium")

from dex_isaac_mcp.gym.client import GymMCPClient
from dex_isaac_mcp.gym.factory import ROBOT_ID
from dex_isaac_mcp.gym.vector import GymMCPVectorEnv

__all__ = ["ROBOT_ID", "GymMCPClient", "GymMCPVectorEnv"]
