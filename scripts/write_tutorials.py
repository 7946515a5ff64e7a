"""Run the tutorials, and rewrite the output and the pictures that they show.

Usage: python scripts/write_tutorials.py [PAGE.md ...]

Each page runs in a temporary folder of its own. Every line of an `sh` block is a command. Every entry of an `mcp`
block is a tool's name and its JSON arguments, and goes through a real MCP session. A comment on the line before a block
or a picture says what else to do:

    <!-- skip: WHY -->       Do not run this block.
    <!-- file: NAME -->      Save this block under that name.
    <!-- append: NAME -->    Add this block to the end of that file.
    <!-- until: KEY -->      Repeat this tool call until its answer has a value for that key.
    <!-- show: A; B -->      Fill this block with parts of the last output. For a command, a part is a regular
                             expression for the start of a line, or `[COLUMN] ROWS` for those rows of the table with
                             that column. For a tool call, it is a key, or `KEY.KEY` for one inside an object or list.
    <!-- picture: GLOB -->   Replace this picture by that file. A tool's picture is saved as answer.png.
"""

import asyncio
import base64
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from mcp import Client, StdioServerParameters
from mcp.types import ImageContent, TextContent
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
TUTORIALS = ROOT / "docs" / "tutorials"
BIN = Path(sys.executable).parent
WIDTH = 100
PICTURE_SIZE = (900, 900)
BLOCK = re.compile(
    r"^(?:<!-- (?P<action>\w+): (?P<argument>[^\n]*) -->\n)?"
    r"(?:```(?P<language>\w*)\n(?P<body>.*?)^```$|!\[[^\]]*\]\((?P<picture>[^)]*)\))",
    re.MULTILINE | re.DOTALL,
)
TABLE = re.compile(r"^(?P<header>  \S.*)\n ─+\n(?P<rows>(?:  .*\n)+)", re.MULTILINE)


@contextmanager
def workspace() -> Iterator[tuple[Path, dict[str, str]]]:
    """Give an empty folder and an environment whose home it is. Afterwards, end whatever still runs in that home."""
    with tempfile.TemporaryDirectory(prefix="tutorial") as name:
        folder = Path(name).resolve()
        env = {key: value for key, value in os.environ.items() if not key.startswith("ISAAC_MCP_")}
        env |= {"ISAAC_MCP_HOME": str(folder), "ISAAC_MCP_RENDERER": "raster", "OMP_NUM_THREADS": "1"}
        env |= {"PATH": f"{BIN}{os.pathsep}{env['PATH']}", "TERM": "xterm", "COLUMNS": "5000"}  # We wrap the lines.
        env |= {"DISPLAY": "", "WAYLAND_DISPLAY": ""}  # So that no picture viewer opens.
        try:
            yield folder, env
        finally:
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if process.environ().get("ISAAC_MCP_HOME") == str(folder):
                        process.kill()


def run_command(command: str, folder: Path, env: dict[str, str], *, terminal: bool) -> str:
    """Return what a shell command prints: tables on a terminal, and otherwise JSON. Raises if the command fails."""
    reader, writer = pty.openpty() if terminal else os.pipe()
    shell = ["bash", "-c", command]
    output = b""
    with subprocess.Popen(shell, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=writer) as process:
        os.close(writer)
        with suppress(OSError):  # A terminal ends with EIO.
            while chunk := os.read(reader, 65536):
                output += chunk
        os.close(reader)
    if process.returncode:
        raise RuntimeError(f"`{command}` exited with {process.returncode}: {output.decode()}")
    return re.sub(r"\x1b\[[0-9;]*m| *\r", "", output.decode())


async def call_tool(client: Client, entry: str, until: str | None, folder: Path) -> dict[str, Any]:
    """Make one call as an agent does: again if the work is still going. Raises if the tool fails."""
    tool, _, arguments = entry.partition(" ")
    while True:
        result = await client.call_tool(tool, json.loads(arguments or "{}"))
        for part in result.content:
            if isinstance(part, ImageContent):
                (folder / "answer.png").write_bytes(base64.b64decode(part.data))
        text = "".join(part.text for part in result.content if isinstance(part, TextContent))
        if result.is_error and "still_going" not in text:
            raise RuntimeError(f"`{entry}` failed: {text}")
        if not result.is_error and (until is None or result.structured_content.get(until)):
            return dict(result.structured_content)


def wrap(line: str, indent: int) -> str:
    return textwrap.fill(line, WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)


def trim_text(output: str, parts: list[str]) -> str:
    """Keep the wanted lines and table rows of a command's output. Raises if a part is not there."""
    output = re.sub(r" +$", "", output, flags=re.MULTILINE)
    entries = re.findall(r"^\S.*(?:\n   +\S.*)*", TABLE.sub("", output), re.MULTILINE)
    kept = []
    for part in parts:
        found = []
        if wanted := re.fullmatch(r"\[(\w+)\] ?(.*)", part):
            for table in TABLE.finditer(output):
                rows = table["rows"].splitlines()
                chosen = [row for row in rows if re.match(wanted[2], row.strip())]
                if wanted[1] in table["header"].split() and chosen:
                    found += ["", table["header"], *chosen, "  ...\n" if chosen != rows else ""]
        else:
            for entry in filter(re.compile(part).match, entries):
                label = re.match(r"\w+  +", entry)
                found += [wrap(line, label.end() if label else 4) for line in entry.splitlines()]
        if not found:
            raise RuntimeError(f"Nothing matches `{part}` in this output:\n{output}")
        kept += found
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip("\n") + "\n"


def select(value: Any, keys: list[str]) -> Any:
    """Keep the named keys of an object, or of each object in a list."""
    if isinstance(value, list) and keys:
        return [select(item, keys) for item in value]
    inner: dict[str, list[str]] = {}
    for key in keys:
        first, _, rest = key.partition(".")
        inner.setdefault(first, []).extend([rest] if rest else [])
    return {key: select(value[key], rest) for key, rest in inner.items()} if keys else value


def trim_answer(answer: dict[str, Any], keys: list[str]) -> str:
    """Keep the wanted keys of a tool's answer, each on a line, and each object of a list on a line."""
    lines = []
    for key, value in select(answer, keys).items():
        text = json.dumps(value, ensure_ascii=False)
        if value and isinstance(value, list) and isinstance(value[0], dict):
            text = "[\n" + ",\n".join(f"    {json.dumps(item, ensure_ascii=False)}" for item in value) + "\n  ]"
        lines.append(f'  "{key}": {text}')
    return "{\n" + "".join(wrap(line, 6) + "\n" for line in ",\n".join(lines).splitlines()) + "}\n"


def save_picture(source: Path, target: Path) -> None:
    if source.suffix == ".gif":
        shutil.copyfile(source, target)
        return
    picture = Image.open(source).convert("RGB")
    picture.thumbnail(PICTURE_SIZE, Image.Resampling.LANCZOS)
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(target, optimize=True)


async def run_page(text: str, page: Path | None = None) -> list[tuple[str, Any]]:
    """Run a page's blocks in order, and return each command or tool call with its result.

    Args:
        page: Where to write the text with fresh output. Without it nothing is written, and commands give JSON.
    """
    results: list[tuple[str, Any]] = []
    written = ""
    copied_to = 0
    client: Client | None = None
    async with AsyncExitStack() as stack:
        folder, env = stack.enter_context(workspace())
        for block in BLOCK.finditer(text):
            action, argument, body = block["action"], block["argument"], block["body"]
            if action == "file":
                (folder / argument).write_text(body)
            elif action == "append":
                (folder / argument).write_text(f"{(folder / argument).read_text()}\n\n{body}")
            elif action == "picture":
                (source,) = folder.glob(argument)
                if page:
                    save_picture(source, page.parent / block["picture"])
            elif action == "show" and page:
                output = json.dumps(results[-1][1])
                for path, short in ((f"{folder}/", ""), (sys.prefix, ".venv"), (f"{ROOT}/", "")):
                    output = output.replace(path, short)
                last, parts = json.loads(output), argument.split("; ")
                written += text[copied_to : block.start("body")]
                written += trim_text(last, parts) if isinstance(last, str) else trim_answer(last, parts)
                copied_to = block.end("body")
            elif block["language"] == "sh" and action != "skip":
                for command in body.replace("\\\n", "").splitlines():
                    output = run_command(command, folder, env, terminal=page is not None)
                    results.append((command, output if page else json.loads(output)))
            elif block["language"] == "mcp":
                server = StdioServerParameters(command=str(BIN / "dex-isaac-mcp"), env=env, cwd=folder)
                client = client or await stack.enter_async_context(Client(server))
                for entry in re.sub(r"\n +", " ", body).splitlines():
                    results.append((entry, await call_tool(client, entry, argument, folder)))
    if page:
        page.write_text(written + text[copied_to:])
    return results


def main() -> None:
    for page in [Path(name) for name in sys.argv[1:]] or sorted(TUTORIALS.glob("*.md")):
        print(f"Running {page.name}", flush=True)
        asyncio.run(run_page(page.read_text(), page))


if __name__ == "__main__":
    main()
