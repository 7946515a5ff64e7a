"""The MCP resources: results of read-only tools, under URIs that a client can attach to a conversation."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from dex_isaac_mcp.errors import not_found
from dex_isaac_mcp.experiments.host.record import journal
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.toolsets import enabled_tools

_MAX_LISTED_PER_TEMPLATE = 50


class Resource(NamedTuple):
    """A resource, or a template for several. It is offered only where all of its `required_tools` are on.

    Attributes:
        read: Returns the content. Its second argument is what stands for {name} in a template's URI.
        list_names: For a template, returns the names that can stand for {name}.
    """

    uri: str
    title: str
    description: str
    required_tools: tuple[str, ...]
    mime_type: str
    read: Callable[[Host, str], str]
    list_names: Callable[[Host], list[str]] | None = None


def _result_of(tool: str) -> Callable[[Host, str], str]:
    return lambda host, _: json.dumps(host.call(tool), ensure_ascii=False)


def _read_log(host: Host, run_name: str) -> str:
    return str(host.call("train_logs", run_name=run_name)["text"])


def _read_ledger(host: Host, goal: str) -> str:
    return journal.to_markdown(GoalState(Ledger.find(host.settings, goal)))


def _list_runs(host: Host) -> list[str]:
    return [run["run_name"] for run in host.call("train_list")["runs"] if run["state"]]


def _list_goals(host: Host) -> list[str]:
    return list(host.call("exp_status")["goals"])


ALL = (
    Resource(
        uri="dex-isaac://status",
        title="The simulator's status",
        description="Whether the simulator is running, and its robot, engine and gains. This is sim_status's result.",
        required_tools=("sim_status",),
        mime_type="application/json",
        read=_result_of("sim_status"),
    ),
    Resource(
        uri="dex-isaac://runs",
        title="The training runs",
        description="The training runs, with the state of each. This is train_list's result.",
        required_tools=("train_list",),
        mime_type="application/json",
        read=_result_of("train_list"),
    ),
    Resource(
        uri="dex-isaac://runs/{name}/log",
        title="The end of a run's output",
        description="The last lines that a training run has printed, as train_logs gives them.",
        required_tools=("train_list", "train_logs"),
        mime_type="text/plain",
        read=_read_log,
        list_names=_list_runs,
    ),
    Resource(
        uri="dex-isaac://goals/{name}/ledger",
        title="A goal's experiments",
        description="The journal of a goal: each experiment's hypothesis, change, verdict and conclusion.",
        required_tools=("exp_status",),
        mime_type="text/markdown",
        read=_read_ledger,
        list_names=_list_goals,
    ),
)


def offered_resources(host: Host) -> list[Resource]:
    """Return the resources and templates whose tools are on."""
    enabled = set(enabled_tools(host.settings.tools))
    return [resource for resource in ALL if enabled.issuperset(resource.required_tools)]


def list_resources(host: Host) -> Iterator[Resource]:
    """Yield the resources that can be read now. A template gives one for each of its first 50 names."""
    for resource in offered_resources(host):
        if not resource.list_names:
            yield resource
            continue
        for name in resource.list_names(host)[:_MAX_LISTED_PER_TEMPLATE]:
            uri = resource.uri.format(name=quote(name, safe=""))
            yield resource._replace(uri=uri, title=f"{resource.title}: {name}")


def read_resource(host: Host, uri: str) -> tuple[str, str]:
    """Return a resource's text and its MIME type."""
    offered = offered_resources(host)
    for resource in offered:
        if match := re.fullmatch(resource.uri.replace("{name}", "(.+)"), uri):
            name = unquote(match[1]) if resource.list_names else ""
            return resource.read(host, name), resource.mime_type
    raise not_found("resource", uri, [resource.uri for resource in offered])
