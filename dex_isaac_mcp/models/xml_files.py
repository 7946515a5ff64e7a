"""Reads a model's XML as leniently as urdfdom and MuJoCo do."""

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
# The errors from which libxml2 recovers with every element and attribute in its place.
_HARMLESS_ERRORS = (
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
_MAX_REPORTED_ERRORS = 100  # libxml2 keeps quiet about any further errors.
_HINT = "Correct the file at that place, or export it again."


def read_xml(path: Path) -> Element:
    """Return the top element of an XML file, with any default namespace taken off the tags."""
    check_file(path, limits.XML_BYTES)
    data = _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), path.read_bytes())
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise BadFileError(f"{path} declares XML entities, which are not read", "Write their values out in full.")
    root = _parse_leniently(path, data) if find_spec("lxml") else _parse_strictly(path, data)
    return without_default_namespace(root)


def without_default_namespace(root: Element) -> Element:
    """Take the namespace of the top element off every tag."""
    namespace = root.tag[: root.tag.find("}") + 1]
    if namespace:
        for element in root.iter():
            element.tag = element.tag.removeprefix(namespace)
    return root


def local_name(name: str) -> str:
    """Return a tag or an attribute name without its namespace, or without a prefix that was never declared."""
    return name.rpartition("}")[2].rpartition(":")[2]


def _parse_leniently(path: Path, data: bytes) -> Any:
    from lxml import etree

    parser = etree.XMLParser(recover=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise BadFileError(f"{path} is not valid XML: {error.msg}", _HINT) from None
    errors = list(parser.error_log.filter_from_errors())
    serious = [error for error in errors if not error.type_name.startswith(_HARMLESS_ERRORS)]
    if not serious and (root is None or len(errors) >= _MAX_REPORTED_ERRORS):
        serious = [error for error in errors if error.level_name == "FATAL"]
    if serious:
        raise BadFileError(f"{path} is not valid XML: {serious[0].message.strip()}, at line {serious[0].line}", _HINT)
    # After one error, libxml2 no longer says that the top element is left open.
    end_tag = f"</{local_name(root.tag)}"
    _, is_closed, rest = data.partition(end_tag.encode())
    if any(error.level_name == "FATAL" for error in errors) and not (is_closed and b"<" not in rest):
        message = f"{path} is not valid XML: it does not end with {end_tag}>"
        raise BadFileError(message, "If it was cut short, copy or export it again.")
    return root


def _parse_strictly(path: Path, data: bytes) -> Element:
    """Parse with the standard library, for Isaac's Python, which may have no lxml."""
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        hint = f"{_HINT} With lxml installed in this Python, such a file may load as it is."
        raise BadFileError(f"{path} is not valid XML: {error}", hint) from None
