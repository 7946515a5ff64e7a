"""Reads a model's XML, and expands xacro."""

import hashlib
import io
import os
import re
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from dex_isaac_mcp.errors import BadFileError, DependencyMissingError, WorkbenchError
from dex_isaac_mcp.files import replacing
from dex_isaac_mcp.robot.paths import find_package

_MOST_INCLUDES = 2_000
_MOST_MACRO_CALLS = 10_000


def read_xml(path: Path) -> Element:
    try:
        return ElementTree.fromstring(_bytes_of(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadFileError(f"{path} is not valid XML: {error}", "Correct that place, or export it again.") from None


def has_macros(root: Element) -> bool:
    """An expanded file may keep xacro tags in its <gazebo> parts, which are not read."""
    parts = [root, *(each for tag in ("link", "joint") for part in root.findall(tag) for each in part.iter())]
    is_tagged = any("xacro}" in child.tag for part in parts for child in part)
    return is_tagged or any("$(" in value or "${" in value for part in parts for value in part.attrib.values())


def expand(path: Path, arguments: Mapping[str, str], cache: Path | None) -> tuple[Element, list[Path]]:
    """The URDF, and the files that it was made of. It is cached for Isaac's Python, which has no xacro."""
    key = hashlib.sha256(os.fsencode(path) + repr(sorted(arguments.items())).encode()).hexdigest()[:32]
    kept = cache and cache / f"xacro-{key}.urdf"
    try:
        import xacro
    except ImportError:
        if kept and kept.exists():
            return read_xml(kept), [path]
        raise DependencyMissingError(
            f"{path} needs the xacro package", "Start it with sim_up, which expands it."
        ) from None
    files: list[Path] = []
    text = _expanded(xacro, path, arguments, files)
    if kept:
        with suppress(OSError), replacing(kept) as partial:
            partial.write_bytes(text)
    return ElementTree.fromstring(text), list(dict.fromkeys(files))


def _expanded(xacro: Any, path: Path, arguments: Mapping[str, str], files: list[Path]) -> bytes:
    """xacro finds packages only through ROS, reads files in the locale's encoding, and has no limits."""
    from xacro import substitution_args

    calls, own = 0, (xacro.parse, xacro.handle_macro_call, substitution_args._eval_find)

    def parse(_: None, name: str) -> Any:
        files.append(file := Path(name).absolute())
        if [os.path.realpath(each) for each in xacro.filestack].count(str(file.resolve())) > 2:
            raise BadFileError(f"{path}: {file} is included in a circle", "Remove that include.")
        if len(files) > 1 + _MOST_INCLUDES:
            raise BadFileError(f"{path} has over {_MOST_INCLUDES:,} includes", "Include each file once.")
        return own[0](io.BytesIO(_bytes_of(file))) if file.is_file() else own[0](None, name)

    def call_macro(node: Any, *rest: Any) -> Any:
        nonlocal calls
        if (calls := calls + node.tagName.startswith("xacro:")) > _MOST_MACRO_CALLS:
            raise BadFileError(f"{path} calls macros over {_MOST_MACRO_CALLS:,} times", "Check for one without an end.")
        return own[1](node, *rest)

    xacro.parse, xacro.handle_macro_call = parse, call_macro
    substitution_args._eval_find = lambda package: str(find_package(package, path.parent))
    try:
        with redirect_stderr(io.StringIO()):
            return bytes(xacro.process_file(str(path), mappings=dict(arguments)).toxml("utf-8"))
    except WorkbenchError:
        raise
    except Exception as error:  # A macro can raise anything.
        reason = " ".join(f"{error}".split())[:400] or type(error).__name__
        hint = "Correct it. The robot JSON's xacro_args gives arguments, and ROS_PACKAGE_PATH finds packages."
        raise BadFileError(f"{path}: xacro failed: {reason}", hint) from None
    finally:
        xacro.parse, xacro.handle_macro_call, substitution_args._eval_find = own


def _bytes_of(path: Path) -> bytes:
    """XML forbids even a blank line before its declaration, but ROS and MuJoCo take one."""
    raw = path.read_bytes()
    if b"<!ENTITY" in raw.replace(b"\0", b""):
        raise BadFileError(f"{path} declares XML entities, which are not read", "Write their values out in full.")
    return re.sub(rb"^(?:\xef\xbb\xbf)?(\s+)(<\?xml[^>]*>)", rb"\2\1", raw)
