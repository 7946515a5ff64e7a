"""The MCP server, on stdio.

It uses the SDK's low-level `Server`, because the decorator API drops a misspelt argument and lets the call succeed.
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
from dex_isaac_mcp.core.schema.json_schema import input_schema, result_schema
from dex_isaac_mcp.errors import NotFoundError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.frontends.mcp import resources
from dex_isaac_mcp.frontends.mcp.instructions import instructions
from dex_isaac_mcp.frontends.mcp.long_calls import WAIT_ARGUMENTS, CallManager
from dex_isaac_mcp.frontends.mcp.prompts import Prompt, offered_prompts, render_prompt
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol.frames import ProgressReport

T = TypeVar("T")

_RESOURCE_NOT_FOUND = -32002  # From the protocol of 2026-07-28 on, INVALID_PARAMS is used instead.

# These tools can fetch a model or an image, read Weights & Biases, or reach an env server.
OPEN_WORLD = frozenset(
    """sim_up sim_reload sim_inspect_joints sim_spawn_object sim_compare robot_check robot_init robot_export
    robot_attach robot_edit sim_add_robot
    train_start train_tasks train_eval train_play train_status train_wait train_metrics train_plot train_compare
    policy_run policy_check policy_stress policy_import policy_export
    exp_goal exp_audit exp_propose exp_run exp_search env_make env_step env_control""".split()  # noqa: SIM905
)


def describe_tool(command: type[Command], calls: CallManager) -> types.Tool:
    """Describe a tool to a client, with the timeouts that apply over MCP."""
    name = str(command.spec.tool)
    effect = command.spec.effect
    schema = input_schema(command)
    for argument, default in calls.default_overrides(name).items():
        schema["properties"][argument]["default"] = default
    for argument in WAIT_ARGUMENTS:
        if argument in schema["properties"] and calls.has_deadline(name):
            advice = f" Give more than {calls.answer_seconds:g} s only if your client waits that long for a call."
            schema["properties"][argument]["description"] += advice
    return types.Tool(
        name=name,
        description=command.description(),
        input_schema=schema,
        output_schema=result_schema(command),
        annotations=types.ToolAnnotations(
            read_only_hint=effect == "read", destructive_hint=effect == "destroy", open_world_hint=name in OPEN_WORLD
        ),
    )


def _describe_prompt(name: str, prompt: Prompt) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=key, description=argument.description, required=argument.default is None)
        for key, argument in prompt.arguments.items()
    ]
    return types.Prompt(name=name, description=prompt.description, arguments=arguments)


def _describe_resource(resource: resources.Resource) -> types.Resource:
    return types.Resource(
        name=resource.title, description=resource.description, uri=resource.uri, mime_type=resource.mime_type
    )


def _describe_template(resource: resources.Resource) -> types.ResourceTemplate:
    return types.ResourceTemplate(
        name=resource.title, description=resource.description, uri_template=resource.uri, mime_type=resource.mime_type
    )


def build_server(host: Host) -> Server[Any]:
    """Build a server with the tools, prompts and resources that the host's settings turn on."""
    selection = host.settings.tools
    calls = CallManager(host)
    enabled = toolsets.enabled_tools(selection)
    tools = [describe_tool(tool_index.find_tool(name), calls) for name in enabled]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            command = toolsets.find_enabled(params.name, selection)
        except WorkbenchError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        if introduction := context.session.client_params:
            host.client = f"{introduction.client_info.name[:60]} (MCP)"
        loop = asyncio.get_running_loop()
        last_done = -1.0

        def on_progress(progress: ProgressReport) -> None:
            nonlocal last_done
            if progress.done > last_done:  # MCP requires progress to rise with every report.
                last_done = progress.done
                asyncio.run_coroutine_threadsafe(context.session.report_progress(*progress), loop)

        try:
            result, note = await calls.answer(command, params.arguments or {}, on_progress)
            return _tool_result(result, note)
        except Exception as error:
            return types.CallToolResult(content=[_json_content(to_workbench_error(error).to_json())], is_error=True)

    async def list_prompts(context: Any, params: Any) -> types.ListPromptsResult:
        prompts = [_describe_prompt(name, prompt) for name, prompt in offered_prompts(enabled).items()]
        return types.ListPromptsResult(prompts=prompts)

    async def get_prompt(context: Any, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        text = await _run_in_thread(lambda: render_prompt(params.name, params.arguments or {}, enabled))
        message = types.PromptMessage(role="user", content=types.TextContent(type="text", text=text))
        return types.GetPromptResult(messages=[message])

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        found = await _run_in_thread(lambda: list(resources.list_resources(host)))
        return types.ListResourcesResult(resources=[_describe_resource(resource) for resource in found])

    async def list_templates(context: Any, params: Any) -> types.ListResourceTemplatesResult:
        offered = resources.offered_resources(host)
        templates = [_describe_template(resource) for resource in offered if resource.list_names]
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def read_resource(context: Any, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        is_old_protocol = context.protocol_version.startswith(("2024-", "2025-"))
        not_found_code = _RESOURCE_NOT_FOUND if is_old_protocol else types.INVALID_PARAMS
        text, mime_type = await _run_in_thread(lambda: resources.read_resource(host, params.uri), not_found_code)
        content = types.TextResourceContents(uri=params.uri, mime_type=mime_type, text=text)
        return types.ReadResourceResult(contents=[content])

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


async def _run_in_thread(work: Callable[[], T], not_found_code: int = types.INVALID_PARAMS) -> T:
    """Do the work of a request that is not a tool call, and raise its failure as a protocol error."""
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except (WorkbenchError, OSError) as error:
        code = not_found_code if isinstance(error, NotFoundError) else types.INVALID_PARAMS
        raise MCPError(code, str(to_workbench_error(error))) from None


def _json_content(value: object) -> types.TextContent:
    return types.TextContent(type="text", text=json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _tool_result(result: dict[str, Any], note: str | None) -> types.CallToolResult:
    content: list[types.ContentBlock] = []
    if png := result.pop("png_base64", None):
        content.append(types.ImageContent(type="image", data=png, mime_type="image/png"))
    if note:
        content.append(types.TextContent(type="text", text=note))
    content.append(_json_content(result))
    return types.CallToolResult(content=content, structured_content=result)


async def _serve(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def main() -> None:
    """Serve on standard input and output until the client disconnects."""
    if sys.argv[1:]:
        print(
            "dex-isaac-mcp is an MCP server on stdio, and takes no arguments. The CLI is `dex-isaac`.", file=sys.stderr
        )
        raise SystemExit(0 if sys.argv[1] in ("-h", "--help") else 2)
    try:
        asyncio.run(_serve(build_server(Host(client="MCP"))))
    except WorkbenchError as error:
        raise SystemExit(f"dex-isaac-mcp: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        if not all(isinstance(cause, BrokenPipeError) for cause in getattr(error, "exceptions", [error])):
            raise
        os._exit(0)  # The client has gone, and Python's own exit would fail to flush to it again.
