import inspect
import pkgutil
import re
from importlib import import_module

import pytest

import dex_isaac_mcp
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.errors import BadArgumentError, BadRequestError
from dex_isaac_mcp.frontends.mcp.instructions import instructions
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tool_index import TOOLS, WIRE_ONLY
from dex_isaac_mcp.toolsets import SETS, enabled_tools


def selection(text):
    return Settings.from_env({"ISAAC_MCP_TOOLS": text}).tools


def test_every_entry_leads_to_its_declaration_and_to_a_handler_for_its_process():
    for name, entry in {**TOOLS, **WIRE_ONLY}.items():
        spec = entry.load_declaration().spec
        assert name == (spec.tool or spec.wire)
        assert spec.wire or not entry.is_in_daemon, name
        if entry.handler:
            assert len(inspect.signature(entry.load_handler()).parameters) == (3 if entry.is_in_daemon else 2), name


def test_every_declared_tool_is_in_the_index():
    def declared(kind):
        return {kind} | {each for subclass in kind.__subclasses__() for each in declared(subclass)}

    for module in pkgutil.walk_packages(dex_isaac_mcp.__path__, "dex_isaac_mcp."):
        if "tools" in module.name.split("."):
            import_module(module.name)
    assert {kind.spec.tool for kind in declared(Command) if "spec" in vars(kind)} - {None} == set(TOOLS)


def test_with_nothing_set_every_tool_is_on():
    assert enabled_tools(selection("")) == list(TOOLS)
    assert "off" not in instructions(None).split()


@pytest.mark.parametrize("name", SETS)
def test_a_set_has_at_most_40_tools_and_its_instructions_name_no_other(name):
    enabled, text = enabled_tools([name]), instructions([name])
    assert len(enabled) <= 40
    assert set(re.findall(r"\b(?:sim|robot|task|train|live|exp|env)_\w+", text)) <= set(enabled)
    assert {each for each in SETS if f"`{each}`" in text} == set(SETS) - {name}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("robot", "robot_list robot_check robot_init robot_attach robot_edit robot_export"),
        ("-robot_init, ROBOT,-robot-export", "robot_list robot_check robot_attach robot_edit"),
        ("env_step,sim_up,task", "sim_up task_init task_export env_step"),
        ("learn,-train,-live,-exp,-policy", "task_init task_export"),
        ("-sim,-robot,-learn,-env_make", "env_step env_control"),
    ],
)
def test_groups_sets_tools_and_exclusions_combine(text, expected):
    assert enabled_tools(selection(text)) == expected.split()


@pytest.mark.parametrize(
    ("text", "message"), [("tunes", "Did you mean 'tune'"), ("sim,-sim_stpe", "'sim_step'"), ("sim,-sim", "no tool")]
)
def test_a_wrong_selection_is_refused(text, message):
    with pytest.raises(BadArgumentError, match=message):
        enabled_tools(selection(text))


def test_a_tool_that_is_off_says_which_setting_did_that():
    with pytest.raises(BadRequestError, match="robot_list is turned off by ISAAC_MCP_TOOLS=robot,-robot_list"):
        Host(Settings.from_env({"ISAAC_MCP_TOOLS": "robot,-robot_list"})).call("robot_list")
