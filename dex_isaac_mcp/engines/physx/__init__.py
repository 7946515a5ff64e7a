"""Open-source PhysX 5 on the CPU, through SAPIEN."""

import warnings

from dex_isaac_mcp.errors import DependencyMissingError

try:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It looks for Vulkan, which only its renderer needs.
        import sapien  # noqa: F401
except ModuleNotFoundError:
    raise DependencyMissingError.of("the physx engine", "physx") from None
except (ImportError, OSError) as error:
    raise DependencyMissingError(
        f"SAPIEN cannot be loaded: {error}", "Install that library (Debian: libx11-6)."
    ) from None
