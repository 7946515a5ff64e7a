"""Mirrors a model at a URL into a cache, with the files that it refers to."""

import json
import logging
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.paths import find_file, is_remote
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, RemoteAssetError, short_repr
from dex_isaac_mcp.models import xacro_files, xml_files
from dex_isaac_mcp.models.model_files import XML_SUFFIXES, is_usd

log = logging.getLogger(__name__)

_ROOT = "ISAACSIM_ASSET_ROOT"
_NVIDIAS = "https://omniverse-content-production.s3-us-west-2.amazonaws.com/Assets/Isaac/5.1"
_PLACEHOLDERS = {"{ISAAC_NUCLEUS_DIR}": "Isaac", "{ISAACLAB_NUCLEUS_DIR}": "Isaac/IsaacLab"}
_WEB = ("http://", "https://")
_SILENCE_SECONDS = 20
_MOST_PLACES = 10  # At which one file of a package is looked for.


def fetch(reference: str, folders: Sequence[Path], cache: Path) -> Path:
    for placeholder, folder in _PLACEHOLDERS.items():
        if reference.startswith(placeholder):
            if not (root := os.environ.get(_ROOT, "").strip().rstrip("/")):
                hint = f"Set it to a folder of Isaac's assets, or to a URL to fetch them from, such as {_NVIDIAS}."
                raise RemoteAssetError(f"{placeholder} stands for a folder under {_ROOT}, which is not set", hint)
            reference = f"{root}/{folder}{reference.removeprefix(placeholder)}"
    if not is_remote(reference):
        return find_file(reference, folders)
    if not reference.lower().startswith(_WEB):
        hint = "Give an http or https URL, {ISAAC_NUCLEUS_DIR} or {ISAACLAB_NUCLEUS_DIR}; Kit also opens omniverse://."
        raise RemoteAssetError(f"{short_repr(reference, 200)} cannot be fetched", hint)
    return _Mirror(cache / "remote").model(reference)


class _Mirror:
    """Files lie under the folder as they do on their servers, so relative references hold.

    Each is asked for again only if it has changed. Where a server cannot be reached, the copies stand.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._files, self._bytes = folder, 0, 0
        self._seen: dict[str, Path | None] = {}
        self._unreachable: dict[str, str] = {}
        self._fault = ""

    def model(self, url: str) -> Path:
        try:
            path = self._file(url)
        except ValueError as error:
            raise NotFoundError(f"{short_repr(url, 200)} is no URL of a file: {error}", "Correct it.") from None
        if not path:
            raise NotFoundError(f"{url} cannot be fetched: {self._fault}", "Check the URL and the network.")
        if path.suffix.lower() in XML_SUFFIXES and xacro_files.has_macros(xml_files.read_xml(path)):
            raise RemoteAssetError(
                f"{url} is xacro, which runs code as it expands", "Download its package, read it, and give that."
            )
        pending = [(url, path)]
        while pending:
            for choices in self._wanted(*pending.pop(), url):
                for choice in choices:
                    with suppress(ValueError):
                        is_new = choice not in self._seen
                        if found := self._file(choice):
                            pending += [(choice, found)] * is_new
                            break
        return path

    def _wanted(self, url: str, path: Path, top: str) -> Iterator[list[str]]:
        """For each file that this one needs, the URLs at which it may be. The reader reports one that is missing."""
        suffix = path.suffix.lower()
        if is_usd(path) and suffix != ".usdz":
            yield from ([_join(url, name)] for name in self._layers(path))
        elif suffix == ".obj":
            names = re.findall(r"(?m)^mtllib +(.+?)\s*$", path.read_text(errors="replace"))
            yield from ([_join(url, name)] for name in names)
        elif suffix in XML_SUFFIXES:
            yield from self._of_xml(url, path, top)

    def _layers(self, path: Path) -> list[str]:
        """A layer that is named by a URL is renamed, in the copy, to its place here."""
        from pxr import Sdf, Tf

        try:
            layer = Sdf.Layer.OpenAsAnonymous(str(path))
        except Tf.ErrorException:
            return []
        names = list(filter(None, layer.GetCompositionAssetDependencies())) if layer else []
        notes = _notes(path)
        if absolute := [name for name in names if name.lower().startswith(_WEB)]:
            for name in absolute:
                layer.UpdateCompositionAssetDependency(name, str(self._place(name)))
            layer.Export(str(path))
            _notes_path(path).write_text(json.dumps({**notes, "renamed": absolute}))
        return [*(name for name in names if not Path(name).is_relative_to(self._folder)), *notes.get("renamed", ())]

    def _of_xml(self, url: str, path: Path, top: str) -> Iterator[list[str]]:
        try:
            root = xml_files.read_xml(path)
        except BadFileError:
            return
        compilers = [*root.iter("compiler"), *xml_files.read_xml(self._place(top)).iter("compiler")]
        mesh_folders = [each.get("meshdir") or each.get("assetdir") or "." for each in compilers] or ["."]
        for element in (each for tag in ("include", "model", "mesh") for each in root.iter(tag)):
            name = (element.get("file") or element.get("filename") or "").replace("\\", "/")
            if name.startswith(("package://", "model://")):
                package, _, inside = name.partition("://")[2].partition("/")
                above = ["../" * up for up in range(max(1, urlsplit(url).path.count("/")))]
                yield [_join(url, up + prefix + inside) for prefix in (f"{package}/", "") for up in above[:5]]
            elif "filename" in element.attrib:
                yield [_join(url, name)]
            elif name:
                folders = mesh_folders if element.tag == "mesh" else ["."]
                yield [_join(base, f"{folder}/{name}") for base in (top, url) for folder in folders]

    def _place(self, url: str) -> Path:
        parts = urlsplit(urljoin(url, urlsplit(url).path))
        names = [name for name in unquote(parts.path).split("/") if name]
        if (
            not (url.lower().startswith(_WEB) and parts.hostname and names)
            or ".." in names
            or not parts.hostname.strip(".")
        ):
            raise ValueError("it has no host, or no plain path")
        return self._folder.joinpath(f"{parts.hostname}_{parts.port or parts.scheme}", *names)

    def _file(self, url: str) -> Path | None:
        if url not in self._seen:
            self._seen[url] = found = self._refresh(url, self._place(url))
            self._files += bool(found)
            if max(self._files, len(self._seen) / _MOST_PLACES) > limits.FETCHED_FILES:
                raise LimitError(f"the model refers to over {limits.FETCHED_FILES:,} files", "Download it yourself.")
        return self._seen[url]

    def _refresh(self, url: str, path: Path) -> Path | None:
        server = urlsplit(url).netloc
        if server not in self._unreachable:
            try:
                self._download(url, path)
            except urllib.error.HTTPError as error:
                self._fault = f"HTTP {error.code}"
                if error.code in (403, 404, 410):
                    path.unlink(missing_ok=True)
            except (urllib.error.URLError, HTTPException, TimeoutError, ConnectionError) as error:
                self._fault = self._unreachable[server] = str(getattr(error, "reason", error))
                log.warning("%s cannot be reached (%s): the cached copies are used", server, self._fault)
        return path if path.is_file() else None

    def _download(self, url: str, path: Path) -> None:
        request = urllib.request.Request(quote(url, safe="%/:?&=#+@[]~"), headers=_notes(path).get("unless", {}))
        with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as reply:
            with atomic_write(path) as partial, partial.open("wb") as file:
                while chunk := reply.read(1 << 20):
                    self._bytes += file.write(chunk)
                    if self._bytes + (reply.length or 0) > limits.FETCHED_BYTES:
                        message = f"the model's files are over {limits.FETCHED_BYTES >> 30} GiB"
                        raise LimitError(message, "Download it yourself.")
                if reply.length:
                    raise HTTPException("the download was cut short")
            unless = {"If-None-Match": reply.headers["ETag"], "If-Modified-Since": reply.headers["Last-Modified"]}
        _notes_path(path).write_text(json.dumps({"version": 1, "unless": {k: v for k, v in unless.items() if v}}))


def _join(url: str, name: str) -> str:
    return name if "://" in name else urljoin(url, quote(name))


def _notes_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _notes(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_notes_path(path).read_text())) if path.exists() else {}
    return {}
