"""Expands xacro, with no ROS and within limits."""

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
    """An expanded file may keep xacro tags in its <gazebo> parts, which are not read."""
    parts = [root, *(each for tag in ("link", "joint") for part in root.findall(tag) for each in part.iter())]
    is_tagged = any("xacro}" in child.tag or child.tag.startswith("xacro:") for part in parts for child in part)
    return is_tagged or any("$(" in value or "${" in value for part in parts for value in part.attrib.values())


def expand(path: Path, arguments: Mapping[str, str]) -> tuple[Element, list[Path]]:
    """The URDF, and the files that it was made of."""
    try:
        import xacro
    except ImportError:
        hint = "Start it with sim_up, which expands it."
        raise DependencyMissingError(f"{path} needs the xacro package", hint) from None
    expansion = _Expansion(xacro, path)
    root = ElementTree.fromstring(expansion.run(arguments))
    return without_default_namespace(root), list(dict.fromkeys(expansion.files))


class _Expansion:
    """One run of xacro, which by itself finds packages only through ROS, and has no limits."""

    def __init__(self, xacro: Any, path: Path) -> None:
        self._xacro, self._path = xacro, path
        self._parse, self._call_macro = xacro.parse, xacro.handle_macro_call
        self._eval_all, self._eval_text = xacro.eval_all, xacro.eval_text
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
            hint = "Correct it. The robot JSON's xacro_args gives arguments, and ROS_PACKAGE_PATH finds packages."
            raise self._refusal or BadFileError(f"{self._path}: xacro failed: {reason}", hint) from None

    def parse(self, _: None, name: str) -> Any:
        from lxml import etree

        self.files.append(file := Path(name).absolute())
        if [os.path.realpath(each) for each in self._xacro.filestack].count(str(file.resolve())) > 2:
            raise BadFileError(f"{self._path}: {file} is included in a circle", "Remove that include.")
        if len(self.files) > 1 + limits.XACRO_INCLUDES:
            raise BadFileError(f"{self._path} has over {limits.XACRO_INCLUDES:,} includes", "Include each file once.")
        return self._parse(io.BytesIO(etree.tostring(read_xml(file)))) if file.is_file() else self._parse(None, name)

    def call_macro(self, node: Any, *rest: Any) -> Any:
        self._macro_calls += node.tagName.startswith("xacro:")
        if self._macro_calls > limits.XACRO_MACRO_CALLS:
            message = f"{self._path} calls macros over {limits.XACRO_MACRO_CALLS:,} times"
            raise BadFileError(message, "Check for one without an end.")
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
        hint = "Check for a property or a block that is made of several copies of the one before."
        self._refusal = LimitError(f"{self._path} expands to over the limit of {limit}", hint)
        raise self._refusal
