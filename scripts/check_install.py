#!/usr/bin/env python3
"""Install this checkout's last commit in each documented way, and use it. Usage: check_install.py PYTHON...

Run it as a user who is not root, with `uv` and `git` on the path. With all extras, each way fetches gigabytes.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ("a wheel", "pip and a git URL", "uvx and a git URL")
MCP_CLIENT = """
import asyncio, os, mcp
async def main():
    async with mcp.Client(mcp.StdioServerParameters(command="dex-isaac-mcp", env=dict(os.environ))) as client:
        assert not (await client.call_tool("robot_check", {"robot": "arm"})).is_error
        print(len((await client.list_tools()).tools))
asyncio.run(main())
"""


def output(*command: object, cwd: Path, env: dict[str, str] | None = None, check: bool = True) -> str:
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if check and done.returncode:
        raise RuntimeError(f"{command[0]} failed: {(done.stdout + done.stderr)[-1500:]}")
    return done.stdout.strip()


def install(way: str, python: str, extras: str, folder: Path) -> Path:
    """Gives the environment's `bin`."""
    from_git = f"dex-isaac-mcp{extras} @ git+{ROOT.as_uri().replace('///', '//localhost/', 1)}"  # Old pip needs a host.
    if way.startswith("uvx"):
        script = "import sys; print(sys.executable)"
        output("uvx", "-p", python, "--from", from_git, "dex-isaac", "--version", cwd=folder)
        return Path(output("uvx", "-p", python, "--from", from_git, "python", "-c", script, cwd=folder)).parent
    output(python, "-m", "venv", "venv", cwd=folder)
    if way.startswith("pip"):
        output("venv/bin/python", "-m", "pip", "install", "--no-compile", from_git, cwd=folder)
    else:
        output("uv", "build", "--wheel", "-o", folder, ROOT, cwd=folder)
        output("uv", "pip", "install", "-p", "venv", f"{next(folder.glob('*.whl'))}{extras}", cwd=folder)
    return folder / "venv" / "bin"


def use(programs: Path, extras: str, folder: Path) -> str:
    def installed() -> set[Path]:
        return {path for path in programs.parent.rglob("*") if "__pycache__" not in path.parts}

    (work := folder / "work").mkdir()
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "XDG_DATA_HOME": str(folder / "data")}
    before = installed()
    output("dex-isaac", "demo", cwd=work, env=env)
    tools = output("python", "-c", MCP_CLIENT, cwd=work, env=env)
    made = json.loads(output("dex-isaac", "env", "make", "CartPole-v1", cwd=work, env=env, check=bool(extras)))
    if extras:
        output("dex-isaac", "env", "close", cwd=work, env=env)
        output("dex-isaac", "train", "start", "CartPole-v1", "--run-name=a", "--max-iterations=1", cwd=work, env=env)
        if (ended := json.loads(output("dex-isaac", "train", "wait", "a", cwd=work, env=env)))["state"] != "succeeded":
            raise RuntimeError(f"training failed: {ended['reason']}")
    elif "[gym] @ " not in made["hint"]:
        raise RuntimeError(f"the hint names no install command: {made}")
    if strays := [*work.iterdir(), *(installed() - before)]:
        raise RuntimeError(f"it wrote {strays[:3]}")
    return f"the demo, {tools} tools over MCP, {'an env and a training run' if extras else 'a named missing extra'}"


def main() -> int:
    failed = False
    print("| Python | From | Extras | What ran |\n|---|---|---|---|")
    for extras, python, way in product(("", "[all]"), sys.argv[1:], WAYS):
        with tempfile.TemporaryDirectory() as folder:
            try:
                result = use(install(way, python, extras, Path(folder)), extras, Path(folder))
            except RuntimeError as error:
                failed, result = True, f"FAILED: {error}"
        print(f"| {output(python, '-V', cwd=ROOT)} | {way} | {extras or 'none'} | {result} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
