"""Expands xacro files, without ROS and within size limits."""

import io
import os
from collections.abc import Mapping, Sized
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from unittest.mock import patch
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.paths import find_package
from dex_isaac_mcp.errors import BadFileError, DependencyMissingError, LimitError, WorkbenchError
from dex_isaac_mcp.models.xml_files import read_xml, without_default_namespace


def has_macros(root: Element) -> bool:
    """Return whether a URDF still needs xacro to expand it.

    Only links and joints are searched, because an expanded file may keep xacro tags in its <gazebo> parts.
    """
    elements = [root]
    for part in (*root.findall("link"), *root.findall("joint")):
        elements += part.iter()
    tags = (child.tag for element in elements for child in element)
    if any("xacro}" in tag or tag.startswith("xacro:") for tag in tags):
        return True
    return any("$(" in value or "${" in value for element in elements for value in element.attrib.values())


def expand(path: Path, arguments: Mapping[str, str]) -> tuple[Element, list[Path]]:
    """Expand a xacro file. Return the URDF's top element, and the files that it was made from."""
    try:
        import xacro
    except ImportError:
        hint = "Load the robot with sim_up, which expands the file first."
        raise DependencyMissingError(f"{path} needs the xacro package, which this Python does not have", hint) from None
    expansion = _Expansion(xacro, path)
    root = ElementTree.fromstring(expansion.run(arguments))
    return without_default_namespace(root), list(dict.fromkeys(expansion.files))


class _Expansion:
    """One run of xacro, with hooks. By itself, xacro finds packages only through ROS, and has no limits."""

    def __init__(self, xacro: Any, path: Path) -> None:
        self._xacro = xacro
        self._path = path
        self._parse = xacro.parse
        self._call_macro = xacro.handle_macro_call
        self._eval_all = xacro.eval_all
        self._eval_text = xacro.eval_text
        self._macro_calls = self._elements = self._characters = 0
        self._refusal: WorkbenchError | None = None
        self.files: list[Path] = []

    def run(self, arguments: Mapping[str, str]) -> bytes:
        from xacro import substitution_args

        hooks: dict[str, Any] = {
            "parse": self.parse,
            "handle_macro_call": self.call_macro,
            "eval_all": self.eval_all,
            "eval_text": self.eval_text,
        }
        try:
            with (
                patch.multiple(self._xacro, **hooks),
                patch.object(substitution_args, "_eval_find", lambda name: str(find_package(name, self._path.parent))),
                redirect_stderr(io.StringIO()),
            ):
                return bytes(self._xacro.process_file(str(self._path), mappings=dict(arguments)).toxml("utf-8"))
        except WorkbenchError:
            raise
        except Exception as error:  # A macro can raise anything, and xacro wraps what is raised inside an expression.
            reason = " ".join(f"{error}".split())[:400] or type(error).__name__
            hint = (
                "Correct the file. If it needs an argument, give it in xacro_args in the robot JSON. If it needs a "
                "package, add the package's folder to ROS_PACKAGE_PATH."
            )
            raise self._refusal or BadFileError(f"{self._path}: xacro failed: {reason}", hint) from None

    def parse(self, _: None, name: str) -> Any:
        from lxml import etree

        file = Path(name).absolute()
        self.files.append(file)
        open_files = [os.path.realpath(open_file) for open_file in self._xacro.filestack]
        if open_files.count(str(file.resolve())) > 2:
            message = f"{self._path}: the includes go in a circle, so that {file} includes itself"
            raise BadFileError(message, "Remove the include that leads back to that file.")
        if len(self.files) > 1 + limits.XACRO_INCLUDES:
            raise BadFileError(f"{self._path} has over {limits.XACRO_INCLUDES:,} includes", "Include each file once.")
        return self._parse(io.BytesIO(etree.tostring(read_xml(file)))) if file.is_file() else self._parse(None, name)

    def call_macro(self, node: Any, *rest: Any) -> Any:
        if node.tagName.startswith("xacro:"):
            self._macro_calls += 1
        if self._macro_calls > limits.XACRO_MACRO_CALLS:
            message = f"{self._path} calls macros over {limits.XACRO_MACRO_CALLS:,} times"
            raise BadFileError(message, "Check for a macro that calls itself without end.")
        return self._call_macro(node, *rest)

    def eval_all(self, node: Any, *rest: Any) -> Any:
        self._elements += 1
        if self._elements > limits.XACRO_ELEMENTS:
            self._refuse(f"{limits.XACRO_ELEMENTS:,} elements")
        return self._eval_all(node, *rest)

    def eval_text(self, *args: Any) -> Any:
        value = self._eval_text(*args)
        if isinstance(value, Sized):
            self._characters += len(value) if isinstance(value, str) else 8 * len(value)
        elif isinstance(value, int):
            self._characters += value.bit_length() ** 2 // 4096  # Long numbers are slow to multiply.
        if self._characters > limits.XML_BYTES:
            self._refuse(f"{limits.XML_BYTES >> 20} MiB of text")
        return value

    def _refuse(self, limit: str) -> None:
        hint = "Check for a chain of properties or blocks in which each holds several copies of the previous one."
        self._refusal = LimitError(f"{self._path} expands to over the limit of {limit}", hint)
        raise self._refusal
