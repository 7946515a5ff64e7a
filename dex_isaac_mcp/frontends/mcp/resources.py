"""The MCP resources: what a read-only tool gives, under a URI that a client can attach to a conversation."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from dex_isaac_mcp.errors import NotFoundError, join_names, short_repr
from dex_isaac_mcp.experiments.host.record import journal
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.toolsets import enabled_tools

_LISTED = 50


class Resource(NamedTuple):
    """One with `names` is a template: each name can stand for the {name} in its URI.

    It is offered where all of its `tools` are on.
    """

    uri: str
    title: str
    tools: tuple[str, ...]
    mime_type: str
    read: Callable[[Host, str], str]
    names: Callable[[Host], list[str]] | None = None


def _result(tool: str, key: str | None = None) -> Callable[[Host, str], str]:
    return lambda host, name: json.dumps(host.call(tool, **({key: name} if key else {})), ensure_ascii=False)


def _log(host: Host, name: str) -> str:
    return str(host.call("train_logs", run_name=name)["text"])


def _ledger(host: Host, name: str) -> str:
    return journal.text_of(GoalState(Ledger.find(host.settings, name)))


def _runs(host: Host) -> list[str]:
    return [run["run_name"] for run in host.call("train_list")["runs"] if run["state"]]


def _goals(host: Host) -> list[str]:
    return list(host.call("exp_status")["goals"])


_JSON = "application/json"
ALL = (
    Resource("dex-isaac://status", "The simulator's status", ("sim_status",), _JSON, _result("sim_status")),
    Resource("dex-isaac://runs", "The training runs", ("train_list",), _JSON, _result("train_list")),
    Resource(
        "dex-isaac://runs/{name}/log",
        "The end of a run's output",
        ("train_list", "train_logs"),
        "text/plain",
        _log,
        _runs,
    ),
    Resource(
        "dex-isaac://goals/{name}/ledger", "A goal's experiments", ("exp_status",), "text/markdown", _ledger, _goals
    ),
)


def offered(host: Host) -> list[Resource]:
    enabled = set(enabled_tools(host.settings.tools))
    return [each for each in ALL if enabled.issuperset(each.tools)]


def existing(host: Host) -> Iterator[Resource]:
    for each in offered(host):
        if not each.names:
            yield each
            continue
        for name in each.names(host)[:_LISTED]:
            yield each._replace(uri=each.uri.format(name=quote(name, safe="")), title=f"{each.title}: {name}")


def read(host: Host, uri: str) -> tuple[str, str]:
    """The text, and its MIME type."""
    for each in offered(host):
        if found := re.fullmatch(each.uri.replace("{name}", "(.+)"), uri):
            return each.read(host, unquote(found[1]) if each.names else ""), each.mime_type
    raise NotFoundError(
        f"unknown resource {short_repr(uri)}", f"There are: {join_names(each.uri for each in offered(host))}."
    )
