"""The host stays light, no module is in an import circle, and former launch names still lead somewhere."""

import graphlib
import subprocess
import sys
from fnmatch import fnmatchcase

import grimp
import pytest

from dex_isaac_mcp.launch import FORMER_NAMES
from dex_isaac_mcp.settings import PACKAGE_DIR

# The modules that the MCP server and the CLI may import. A name stands for its folder too.
LIGHT = """
    errors limits settings launch core protocol runners config scene.reports tool_index toolsets host
    frontends.cli frontends.mcp gym_tools *.tools *.host
"""
# What they may import beyond the standard library, and who may.
ALLOWED = {
    "mcp": ["frontends.mcp.server"],
    "anyio": ["frontends.mcp.server"],
    "rich": ["frontends.cli.terminal"],
    "google_crc32c": ["train.host.metrics.records"],
}
MODULES = {
    ".".join(path.relative_to(PACKAGE_DIR).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE_DIR.rglob("*.py")
}


def is_light(module):
    return any(fnmatchcase(module, name) or fnmatchcase(module, f"{name}.*") for name in LIGHT.split())


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph(
        "dex_isaac_mcp", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )


def test_importing_every_light_module_loads_only_the_standard_library():
    edges = {*ALLOWED["mcp"], *ALLOWED["rich"]}
    light = [f"dex_isaac_mcp.{module}" for module in MODULES if is_light(module) and module not in edges]
    script = f"import sys; before = set(sys.modules); import {', '.join(light)}; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_sysconfigdata")}
    assert len(light) > 100
    assert packages - sys.stdlib_module_names - {"google_crc32c"} == {"dex_isaac_mcp"}


def test_a_daemon_starts_without_scipy():
    """It takes 0.2 s and 40 MB, and few commands need it."""
    script = "import sys, dex_isaac_mcp.daemon.main, dex_isaac_mcp.measure.handlers.trials; print(*sys.modules)"
    assert "scipy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_light_module_imports_nothing_heavy_inside_a_function_either(graph):
    wrong = []
    for module in filter(is_light, MODULES):
        for name in graph.find_modules_directly_imported_by(f"dex_isaac_mcp.{module}"):
            package, _, own = name.partition(".")
            if package == "dex_isaac_mcp":
                is_allowed = not own or is_light(own)
            else:
                is_allowed = package in sys.stdlib_module_names or module in ALLOWED.get(package, ())
            if not is_allowed:
                wrong.append(f"{module} imports {name}")
    assert not wrong


def test_there_is_no_import_circle(graph):
    """Imports inside functions count too. The package's own `__init__` exports `wrap`, and so is left out."""
    modules = {name for name in graph.modules if name.startswith("dex_isaac_mcp.")}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == modules


@pytest.mark.parametrize("former", FORMER_NAMES)
def test_a_former_launch_name_leads_to_a_program(former):
    assert 'if __name__ == "__main__":' in MODULES[FORMER_NAMES[former]].read_text()
