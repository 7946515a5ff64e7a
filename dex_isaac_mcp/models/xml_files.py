"""Reads a model's XML as people write it, and as urdfdom and MuJoCo take it."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.model_files import check_file

# A comment ends at the first `-->`, whatever it holds. libxml2 would read on past `--->`, and lose what follows.
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
# The faults from which libxml2 recovers with every element and attribute in its place.
_HARMLESS = (
    "NS_ERR_",
    "ERR_DOCUMENT_END",
    "ERR_INVALID_CHAR",
    "ERR_INVALID_ENCODING",
    "ERR_LT_IN_ATTRIBUTE",
    "ERR_NAME_REQUIRED",
    "ERR_RESERVED_XML_NAME",
    "ERR_UNDECLARED_ENTITY",
    "ERR_UNKNOWN_VERSION",
    "ERR_UNSUPPORTED_ENCODING",
)
_MOST_REPORTED = 100  # libxml2 keeps quiet about any further faults.
_FIX = "Correct that place, or export it again."


def read_xml(path: Path) -> Element:
    """The top element of a file. A default namespace is taken off the tags."""
    check_file(path, limits.XML_BYTES)
    data = _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), path.read_bytes())
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise BadFileError(f"{path} declares XML entities, which are not read", "Write their values out in full.")
    return without_default_namespace(_parsed(path, data) if find_spec("lxml") else _parsed_strictly(path, data))


def without_default_namespace(root: Element) -> Element:
    """Take the namespace of the top element off every tag."""
    namespace = root.tag[: root.tag.find("}") + 1]
    for element in root.iter() if namespace else ():
        element.tag = element.tag.removeprefix(namespace)
    return root


def local_name(name: str) -> str:
    """A tag or an attribute without its namespace, or without a prefix that was never declared."""
    return name.rpartition("}")[2].rpartition(":")[2]


def _parsed(path: Path, data: bytes) -> Any:
    from lxml import etree

    parser = etree.XMLParser(recover=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as fault:
        raise BadFileError(f"{path} is not valid XML: {fault.msg}", _FIX) from None
    faults = list(parser.error_log.filter_from_errors())
    serious = [fault for fault in faults if not fault.type_name.startswith(_HARMLESS)]
    if not serious and (root is None or len(faults) >= _MOST_REPORTED):
        serious = [fault for fault in faults if fault.level_name == "FATAL"]
    if serious:
        raise BadFileError(f"{path} is not valid XML: {serious[0].message.strip()}, at line {serious[0].line}", _FIX)
    # After one fault, libxml2 no longer says that the top element is left open.
    end_tag = f"</{local_name(root.tag)}"
    _, is_closed, rest = data.partition(end_tag.encode())
    if any(fault.level_name == "FATAL" for fault in faults) and not (is_closed and b"<" not in rest):
        message = f"{path} is not valid XML: it does not end with {end_tag}>"
        raise BadFileError(message, "If it was cut short, copy or export it again.")
    return root


def _parsed_strictly(path: Path, data: bytes) -> Element:
    """Isaac's Python may have no lxml."""
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as fault:
        hint = f"{_FIX} With lxml installed in this Python, such a file may load as it is."
        raise BadFileError(f"{path} is not valid XML: {fault}", hint) from None
