"""The MCP server, on stdio.

It uses the SDK's low-level `Server`: the decorator API drops a misspelt argument, and the call then "succeeds".
"""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from dex_isaac_mcp import __version__, tool_index, toolsets
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema.json_schema import input_schema, output_schema
from dex_isaac_mcp.errors import NotFoundError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.frontends.mcp import resources
from dex_isaac_mcp.frontends.mcp.instructions import instructions
from dex_isaac_mcp.frontends.mcp.long_calls import WAIT_ARGUMENTS, Calls
from dex_isaac_mcp.frontends.mcp.prompts import PROMPTS, filled
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol.frames import Progress

T = TypeVar("T")

_RESOURCE_NOT_FOUND = -32002  # Until the protocol of 2026-07-28, which has INVALID_PARAMS for it.

# These can fetch a model or an image, read Weights & Biases, or reach an env server.
OPEN_WORLD = frozenset(
    """sim_up sim_reload sim_inspect_joints sim_spawn_object sim_compare robot_check robot_init robot_export
    train_start train_tasks train_eval train_play train_status train_wait train_metrics train_plot train_compare
    exp_goal exp_audit exp_propose exp_run env_make env_step env_control""".split()  # noqa: SIM905
)


def describe_tool(command: type[Command], calls: Calls) -> types.Tool:
    name, effect, schema = str(command.spec.tool), command.spec.effect, input_schema(command)
    for argument, default in calls.defaults(name).items():
        schema["properties"][argument]["default"] = default
    for argument in WAIT_ARGUMENTS:
        if argument in schema["properties"] and calls.is_bounded(name):
            advice = f" Give over {calls.seconds:g} only if your client waits that long for a call."
            schema["properties"][argument]["description"] += advice
    return types.Tool(
        name=name,
        description=command.description(),
        input_schema=schema,
        output_schema=output_schema(command.spec.result),
        annotations=types.ToolAnnotations(
            read_only_hint=effect == "read", destructive_hint=effect == "destroy", open_world_hint=name in OPEN_WORLD
        ),
    )


def _describe_prompt(name: str) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=key, description=description, required=usual is None)
        for key, (description, usual) in PROMPTS[name].arguments.items()
    ]
    return types.Prompt(name=name, description=PROMPTS[name].description, arguments=arguments)


def build_server(host: Host) -> Server[Any]:
    selection, calls = host.settings.tools, Calls(host)
    enabled = toolsets.enabled_tools(selection)
    tools = [describe_tool(tool_index.find_tool(name), calls) for name in enabled]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            command = toolsets.find_enabled(params.name, selection)
        except WorkbenchError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        loop, last_done = asyncio.get_running_loop(), -1.0

        def on_progress(progress: Progress) -> None:
            nonlocal last_done
            if progress.done > last_done:  # MCP wants it to rise every time.
                last_done = progress.done
                asyncio.run_coroutine_threadsafe(context.session.report_progress(*progress), loop)

        try:
            return _success(*await calls.answer(command, params.arguments or {}, on_progress))
        except Exception as error:
            return types.CallToolResult(content=[_text(to_workbench_error(error).to_json())], is_error=True)

    async def list_prompts(context: Any, params: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(
            prompts=[_describe_prompt(name) for name, each in PROMPTS.items() if each.main_tool in enabled]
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
        is_older = context.protocol_version.startswith(("2024-", "2025-"))
        not_found = _RESOURCE_NOT_FOUND if is_older else types.INVALID_PARAMS
        text, kind = await _answer(lambda: resources.read(host, params.uri), not_found)
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=kind, text=text)]
        )

    return Server(
        "dex-isaac-mcp",
        version=__version__,
        instructions=instructions(selection),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )


async def _answer(work: Callable[[], T], not_found: int = types.INVALID_PARAMS) -> T:
    """For a request that is no tool call, whose failure is therefore an error of the protocol."""
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except (WorkbenchError, OSError) as error:
        code = not_found if isinstance(error, NotFoundError) else types.INVALID_PARAMS
        raise MCPError(code, str(to_workbench_error(error))) from None


def _text(value: object) -> types.TextContent:
    return types.TextContent(type="text", text=json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _success(result: dict[str, Any], remark: str | None) -> types.CallToolResult:
    png = result.pop("png_base64", None)
    images = [types.ImageContent(type="image", data=png, mime_type="image/png")] if png else []
    remarks = [types.TextContent(type="text", text=remark)] if remark else []
    return types.CallToolResult(content=[*images, *remarks, _text(result)], structured_content=result)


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
