"""The MCP server, on stdio.

It uses the SDK's low-level `Server`: the decorator API drops a misspelt argument, and the call then "succeeds".
"""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from dex_isaac_mcp import __version__
from dex_isaac_mcp.commands import catalogue
from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.errors import WorkbenchError, explained
from dex_isaac_mcp.frontends import resources
from dex_isaac_mcp.frontends.prompts import PROMPTS, filled
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol.frames import Progress
from dex_isaac_mcp.typed.schema import input_schema, output_schema

T = TypeVar("T")

INSTRUCTIONS = (
    "A robot simulator that stays up between calls. For a new model, robot_check and robot_init come first. "
    "Start with sim_up, and read its warnings. It is paused: set "
    "targets or a pose, then sim_step. Tests restore the state: sim_range_test says what blocks a joint, sim_autotune "
    "finds gains, and sim_compare checks them on PhysX. robot_export saves the live gains. Look with sim_screenshot. "
    "train_start launches a run that outlives this "
    "server: follow it with train_wait, and judge it by train_eval, not by its curve. While it runs, "
    "live_look and live_diagnose show what the robot does, and live_set changes its knobs; give it a guard. "
    "To reach a stated goal, use the exp_* loop: exp_goal, then do what `next` says. "
    "env_make opens any Gymnasium env for you to step. "
    "Numbers are SI (rad, m, N·m/rad), Z is up, and quaternions are w, x, y, z."
)


def describe_tool(command: type[Command]) -> types.Tool:
    effect = command.spec.effect
    return types.Tool(
        name=str(command.spec.tool),
        description=command.description(),
        input_schema=input_schema(command),
        output_schema=output_schema(command.spec.result),
        annotations=types.ToolAnnotations(
            read_only_hint=effect == "read", destructive_hint=effect == "destroy", open_world_hint=False
        ),
    )


def _describe_prompt(name: str) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=key, description=description, required=usual is None)
        for key, (description, usual) in PROMPTS[name].arguments.items()
    ]
    return types.Prompt(name=name, description=PROMPTS[name].description, arguments=arguments)


def build_server(host: Host) -> Server[Any]:
    groups = host.settings.tools or catalogue.GROUPS
    tools = [describe_tool(command) for command in catalogue.tools(groups)]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        loop, cancel = asyncio.get_running_loop(), threading.Event()
        last_done = -1.0

        def on_progress(progress: Progress) -> None:
            nonlocal last_done
            if progress.done > last_done and not cancel.is_set():  # MCP wants it to rise every time.
                last_done = progress.done
                asyncio.run_coroutine_threadsafe(context.session.report_progress(*progress), loop)

        work = partial(host.request, params.name, params.arguments or {}, on_progress=on_progress, cancel=cancel)
        try:
            return _success(await anyio.to_thread.run_sync(work, abandon_on_cancel=True))
        except Exception as error:
            return types.CallToolResult(content=[_text(explained(error).to_json())], is_error=True)
        finally:
            cancel.set()  # Cancelling this task does not stop the thread; this does, and the daemon with it.

    async def list_prompts(context: Any, params: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(
            prompts=[_describe_prompt(name) for name, each in PROMPTS.items() if each.group in groups]
        )

    async def get_prompt(context: Any, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        text = types.TextContent(type="text", text=await _answer(lambda: filled(params.name, params.arguments or {})))
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=text)])

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        found = await _answer(lambda: list(resources.existing(host)))
        return types.ListResourcesResult(
            resources=[types.Resource(name=each.title, uri=each.uri, mime_type=each.mime_type) for each in found]
        )

    async def list_templates(context: Any, params: Any) -> types.ListResourceTemplatesResult:
        templates = [
            types.ResourceTemplate(name=each.title, uri_template=each.uri, mime_type=each.mime_type)
            for each in resources.offered(host)
            if each.names
        ]
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def read_resource(context: Any, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        text, kind = await _answer(lambda: resources.read(host, params.uri))
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=kind, text=text)]
        )

    return Server(
        "dex-isaac-mcp",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )


async def _answer(work: Callable[[], T]) -> T:
    """For a request that is no tool call, whose failure is therefore an error of the protocol."""
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except (WorkbenchError, OSError) as error:
        raise MCPError(types.INVALID_PARAMS, str(explained(error))) from None


def _text(value: object) -> types.TextContent:
    return types.TextContent(type="text", text=json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _success(result: dict[str, Any]) -> types.CallToolResult:
    png = result.pop("png_base64", None)
    images = [types.ImageContent(type="image", data=png, mime_type="image/png")] if png else []
    return types.CallToolResult(content=[*images, _text(result)], structured_content=result)


async def _serve(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def main() -> None:
    if sys.argv[1:]:
        print(
            "dex-isaac-mcp is an MCP server on stdio, and takes no arguments. The CLI is `dex-isaac`.", file=sys.stderr
        )
        raise SystemExit(0 if sys.argv[1] in ("-h", "--help") else 2)
    try:
        asyncio.run(_serve(build_server(Host())))
    except WorkbenchError as error:
        raise SystemExit(f"dex-isaac-mcp: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        if not all(isinstance(each, BrokenPipeError) for each in getattr(error, "exceptions", [error])):
            raise
        os._exit(0)  # The client has gone, and Python's own exit would fail to flush to it again.
