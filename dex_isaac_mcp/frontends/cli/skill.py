"""The improvement loop as an Agent Skill: a folder with a SKILL.md."""

from pathlib import Path

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.frontends.mcp.prompts import LOOP

NAME = "dex-isaac-loop"
USUAL_FOLDER = Path(".claude", "skills")

_TEXT = f"""\
---
name: {NAME}
description: Improves a reinforcement-learning policy until it meets a stated goal in evaluation, one recorded \
hypothesis at a time, with dex-isaac-mcp. Use it when asked to train until a goal is met, to tune a reward, or to go \
on with earlier experiments.
---

# From a goal to a verified policy

Without the MCP server, every tool is a command: exp_status is `dex-isaac exp status GOAL`. `--help` gives the flags.

{LOOP}
"""


def install(skills: Path, force: bool) -> Path:
    path = skills.expanduser().absolute() / NAME / "SKILL.md"
    if not force and path.exists() and path.read_text("utf-8-sig", "replace") != _TEXT:
        raise WrongStateError(f"{path} is there, and has been edited or is of another release", "--force replaces it.")
    with atomic_write(path) as partial:
        partial.write_text(_TEXT, "utf-8")
    return path
