"""Installs the improvement loop as an Agent Skill: a folder with a SKILL.md in it."""

from pathlib import Path

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.frontends.mcp.prompts import IMPROVEMENT_LOOP
from dex_isaac_mcp.tool_index import TOOLS

SKILL_NAME = "dex-isaac-loop"
DEFAULT_SKILLS_FOLDER = Path(".claude", "skills")

_TEXT = f"""\
---
name: {SKILL_NAME}
description: Uses dex-isaac-mcp to improve a reinforcement-learning policy until it meets a stated goal in evaluation, \
testing and recording one hypothesis at a time. Use it when asked to train until a goal is met, to tune a reward, or \
to continue earlier experiments.
---

# Improve a policy until it meets a goal

This skill uses the tools of the dex-isaac-mcp server. If that server is not connected, run each tool as a shell \
command instead: the tool exp_status is `dex-isaac exp status GOAL`. Add `--help` to a command to see its flags.

{IMPROVEMENT_LOOP.render(TOOLS)}
"""


def install_skill(skills_folder: Path, force: bool) -> Path:
    """Write the skill, and return the path of its SKILL.md. A different file there is replaced only with `force`."""
    path = skills_folder.expanduser().absolute() / SKILL_NAME / "SKILL.md"
    if not force and path.exists() and path.read_text("utf-8-sig", "replace") != _TEXT:
        message = f"{path} already exists, and has been edited or comes from another release"
        raise WrongStateError(message, "Add --force to replace it.")
    with atomic_write(path) as partial:
        partial.write_text(_TEXT, "utf-8")
    return path
