"""Downloads a model at a URL into a cache, with the files that it refers to."""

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

_ASSET_ROOT_VARIABLE = "ISAACSIM_ASSET_ROOT"
_NVIDIA_ASSET_ROOT = "https://omniverse-content-production.s3-us-west-2.amazonaws.com/Assets/Isaac/5.1"
_PLACEHOLDERS = {"{ISAAC_NUCLEUS_DIR}": "Isaac", "{ISAACLAB_NUCLEUS_DIR}": "Isaac/IsaacLab"}
_WEB_SCHEMES = ("http://", "https://")
_DOWNLOAD_HINT = "Download the model yourself, and give the path of the copy."
_TIMEOUT_SECONDS = 20  # How long a server may stay silent.
_MAX_URLS_PER_FILE = 10  # One file of a ROS package is looked for at this many URLs.


def fetch(reference: str, folders: Sequence[Path], cache: Path) -> Path:
    """Return the local copy of a model at a URL or under a Nucleus placeholder, downloading whatever has changed.

    Args:
        folders: Where a relative path is looked for, if a placeholder stands for a local folder.
    """
    for placeholder, folder in _PLACEHOLDERS.items():
        if reference.startswith(placeholder):
            root = os.environ.get(_ASSET_ROOT_VARIABLE, "").strip().rstrip("/")
            if not root:
                message = (
                    f"{placeholder} stands for a folder under the environment variable {_ASSET_ROOT_VARIABLE}, which "
                    "is not set"
                )
                hint = (
                    "Set it to a folder of Isaac's assets, or to a URL to fetch them from, such as "
                    f"{_NVIDIA_ASSET_ROOT}."
                )
                raise RemoteAssetError(message, hint)
            reference = f"{root}/{folder}{reference.removeprefix(placeholder)}"
    if not is_remote(reference):
        return find_file(reference, folders)
    if not reference.lower().startswith(_WEB_SCHEMES):
        hint = (
            "Give an http or https URL, or a path that starts with {ISAAC_NUCLEUS_DIR} or {ISAACLAB_NUCLEUS_DIR}. "
            "Isaac Sim's Kit also opens omniverse:// URLs, on the isaac engine."
        )
        raise RemoteAssetError(f"{short_repr(reference, 200)} cannot be fetched", hint)
    return _Mirror(cache / "remote").fetch_model(reference)


class _Mirror:
    """A folder in which files lie as they do on their servers, so that their relative references still work.

    A file is downloaded again only if it has changed. If a server cannot be reached, the existing copies are used.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file_count = 0
        self._byte_count = 0
        self._seen: dict[str, Path | None] = {}
        self._unreachable: dict[str, str] = {}
        self._last_failure = ""

    def fetch_model(self, url: str) -> Path:
        """Bring the model and all that it refers to up to date, and return the path of its copy."""
        try:
            path = self._fetch_file(url)
        except ValueError as error:
            message = f"{short_repr(url, 200)} is not the URL of a file: {error}"
            raise NotFoundError(message, "Give the full URL of the model file.") from None
        if not path:
            raise NotFoundError(f"{url} cannot be fetched: {self._last_failure}", "Check the URL and the network.")
        if path.suffix.lower() in XML_SUFFIXES and xacro_files.has_macros(xml_files.read_xml(path)):
            message = f"{url} is a xacro file, which runs code as it expands, so it is not loaded from a URL"
            raise RemoteAssetError(message, "Download its package, check that you trust it, and give the local file.")
        pending = [(url, path)]
        while pending:
            file_url, file_path = pending.pop()
            for candidates in self._dependencies(file_url, file_path, url):
                for candidate in candidates:
                    with suppress(ValueError):
                        is_new = candidate not in self._seen
                        if found := self._fetch_file(candidate):
                            if is_new:
                                pending.append((candidate, found))
                            break
        return path

    def _dependencies(self, url: str, path: Path, model_url: str) -> Iterator[list[str]]:
        """Yield the possible URLs of each file that this one needs. The model's reader reports any missing file."""
        suffix = path.suffix.lower()
        if is_usd(path) and suffix != ".usdz":
            yield from ([_join(url, name)] for name in self._usd_dependencies(path))
        elif suffix == ".obj":
            names = re.findall(r"(?m)^mtllib +(.+?)\s*$", path.read_text(errors="replace"))
            yield from ([_join(url, name)] for name in names)
        elif suffix in XML_SUFFIXES:
            yield from self._xml_dependencies(url, path, model_url)

    def _usd_dependencies(self, path: Path) -> list[str]:
        """Return the layers that a USD file refers to. In the copy, an absolute URL is replaced by its local path."""
        from pxr import Sdf, Tf

        try:
            layer = Sdf.Layer.OpenAsAnonymous(str(path))
        except Tf.ErrorException:
            return []
        names = list(filter(None, layer.GetCompositionAssetDependencies())) if layer else []
        metadata = _read_metadata(path)
        if absolute := [name for name in names if name.lower().startswith(_WEB_SCHEMES)]:
            for name in absolute:
                layer.UpdateCompositionAssetDependency(name, str(self._local_path(name)))
            layer.Export(str(path))
            _metadata_path(path).write_text(json.dumps({**metadata, "renamed": absolute}))
        return [*(name for name in names if not Path(name).is_relative_to(self._folder)), *metadata.get("renamed", ())]

    def _xml_dependencies(self, url: str, path: Path, model_url: str) -> Iterator[list[str]]:
        try:
            root = xml_files.read_xml(path)
        except BadFileError:
            return
        compilers = [*root.iter("compiler"), *xml_files.read_xml(self._local_path(model_url)).iter("compiler")]
        mesh_folders = [compiler.get("meshdir") or compiler.get("assetdir") or "." for compiler in compilers] or ["."]
        for element in (*root.iter("include"), *root.iter("model"), *root.iter("mesh")):
            name = (element.get("file") or element.get("filename") or "").replace("\\", "/")
            if name.startswith(("package://", "model://")):
                package, _, inside = name.partition("://")[2].partition("/")
                above = ["../" * up for up in range(max(1, urlsplit(url).path.count("/")))]
                yield [_join(url, up + prefix + inside) for prefix in (f"{package}/", "") for up in above[:5]]
            elif "filename" in element.attrib:
                yield [_join(url, name)]
            elif name:
                folders = mesh_folders if element.tag == "mesh" else ["."]
                yield [_join(base, f"{folder}/{name}") for base in (model_url, url) for folder in folders]

    def _local_path(self, url: str) -> Path:
        parts = urlsplit(urljoin(url, urlsplit(url).path))
        names = [name for name in unquote(parts.path).split("/") if name]
        has_host = url.lower().startswith(_WEB_SCHEMES) and (parts.hostname or "").strip(".")
        if not has_host or not names or ".." in names:
            raise ValueError("it has no host, or no plain path")
        return self._folder.joinpath(f"{parts.hostname}_{parts.port or parts.scheme}", *names)

    def _fetch_file(self, url: str) -> Path | None:
        if url not in self._seen:
            self._seen[url] = self._refresh(url, self._local_path(url))
            if self._seen[url]:
                self._file_count += 1
            if max(self._file_count, len(self._seen) / _MAX_URLS_PER_FILE) > limits.FETCHED_FILES:
                message = f"the model refers to more files than the download limit of {limits.FETCHED_FILES:,}"
                raise LimitError(message, _DOWNLOAD_HINT)
        return self._seen[url]

    def _refresh(self, url: str, path: Path) -> Path | None:
        server = urlsplit(url).netloc
        if server not in self._unreachable:
            try:
                self._download(url, path)
            except urllib.error.HTTPError as error:
                self._last_failure = f"HTTP {error.code}"
                if error.code in (403, 404, 410):
                    path.unlink(missing_ok=True)
            except (urllib.error.URLError, HTTPException, TimeoutError, ConnectionError) as error:
                self._last_failure = self._unreachable[server] = str(getattr(error, "reason", error))
                log.warning("%s cannot be reached (%s): the cached copies are used", server, self._last_failure)
        return path if path.is_file() else None

    def _download(self, url: str, path: Path) -> None:
        request = urllib.request.Request(
            quote(url, safe="%/:?&=#+@[]~"), headers=_read_metadata(path).get("unless", {})
        )
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
            with atomic_write(path) as partial, partial.open("wb") as file:
                while chunk := reply.read(1 << 20):
                    self._byte_count += file.write(chunk)
                    if self._byte_count + (reply.length or 0) > limits.FETCHED_BYTES:
                        message = f"the model's files are over the download limit of {limits.FETCHED_BYTES >> 30} GiB"
                        raise LimitError(message, _DOWNLOAD_HINT)
                if reply.length:
                    raise HTTPException("the download was cut short")
            validators = {"If-None-Match": reply.headers["ETag"], "If-Modified-Since": reply.headers["Last-Modified"]}
        headers = {name: value for name, value in validators.items() if value}
        _metadata_path(path).write_text(json.dumps({"version": 1, "unless": headers}))


def _join(url: str, name: str) -> str:
    return name if "://" in name else urljoin(url, quote(name))


def _metadata_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return what is recorded about a copy.

    `unless` has the headers that ask for the file only if it has changed, and `renamed` the URLs that were replaced in
    it.
    """
    with suppress(OSError, ValueError):
        return dict(json.loads(_metadata_path(path).read_text())) if path.exists() else {}
    return {}
