"""The record of the tool calls that were made in a home. docs/reference/formats.md describes it.

Recording must never fail a call or slow it down, so each row is one append, and an error in writing it is ignored.
"""

import base64
import json
import os
import re
import reprlib
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings

FORMAT_VERSION = 1

_FILE_BYTES = 2**21  # When the file is this large, it replaces the one before it and a new one begins.
_PICTURES_KEPT = 200
_ARGUMENT_CHARACTERS = 300
_TEXT_CHARACTERS = 2000
_MOST_REMARKS = 8
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")
_SECRET_NAME = r"(?:[\w.-]{0,40}[_.-])?(?i:key|token|secret|password)"
# The value in NAME=VALUE, in {"NAME": "VALUE"} and in ["--NAME", "VALUE"].
_SECRET_VALUE = re.compile(rf"""(\b{_SECRET_NAME}(?:=|["'][:,] ["']))[^\s"']+""")
_HIDDEN = "(hidden)"
_SHOWN_APART = ("png_base64", "warnings", "caveats")
_VALUES_CHARACTERS = 800
_ABRIDGED = reprlib.Repr()
_ABRIDGED.maxlevel, _ABRIDGED.maxstring = 3, 120


class ActivityLog:
    """Two files of JSON lines, and the pictures that calls returned."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.cache / "activity"
        self._file = self.folder / "calls.jsonl"
        self._earlier_file = self.folder / "earlier-calls.jsonl"

    def begin(self, client: str, tool: str, args: Mapping[str, Any]) -> str:
        """Record that a call has begun, and return the id with which to record its end."""
        call_id = mailbox.new_id()
        shown = {name: _argument_text(name, value) for name, value in args.items() if value is not None}
        self._append(call_id, client=client, pid=os.getpid(), tool=tool, args=shown)
        return call_id

    def succeed(self, call_id: str, result: Mapping[str, Any], page: str | None) -> None:
        """Record a call's verdict and picture. `page` is where the dashboard shows what the call was about."""
        remarks = [*(result.get("caveats") or ()), *(result.get("warnings") or ())]
        if len(remarks) > _MOST_REMARKS:
            remarks[_MOST_REMARKS:] = [f"The result had {len(remarks) - _MOST_REMARKS} more warnings."]
        picture = self._save_picture(call_id, result["png_base64"]) if result.get("png_base64") else None
        text = verdict_of(result)
        values = None if text else _values_text(result)
        self._append(call_id, ok=True, text=text, values=values, remarks=remarks, picture=picture, page=page)

    def fail(self, call_id: str, error: WorkbenchError) -> None:
        """Record why a call failed."""
        self._append(call_id, ok=False, text=_shortened(_without_secrets(str(error)), _TEXT_CHARACTERS))

    def calls(self) -> Iterator[mailbox.Record]:
        """Give the calls, the one that began last first. One that has ended has `ok`, and its `seconds`."""
        endings = {}
        for path in (self._file, self._earlier_file):
            for row in mailbox.rows_backwards(path):
                if row.get("version") != FORMAT_VERSION or not {"id", "time"} <= row.keys():
                    continue
                if "tool" not in row:
                    endings[row["id"]] = row
                elif ending := endings.pop(row["id"], None):
                    yield {**ending, **row, "seconds": ending["time"] - row["time"]}
                else:
                    yield row

    def _append(self, call_id: str, **values: Any) -> None:
        line = json.dumps({"version": FORMAT_VERSION, "id": call_id, "time": time.time(), **values}) + "\n"
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._file.open("ab", buffering=0) as file:
                file.write(line.encode())
                # Another process may have begun a new file since this one was opened.
                if file.tell() > _FILE_BYTES and self._file.stat().st_size > _FILE_BYTES:
                    self._file.replace(self._earlier_file)

    def _save_picture(self, call_id: str, png_base64: str) -> str | None:
        """Keep a copy, because a tool's next call may replace its own file. Returns the copy's name."""
        with suppress(OSError):
            path = self.folder / f"{call_id}.png"
            path.write_bytes(base64.b64decode(png_base64))
            for old in sorted(self.folder.glob("*.png"))[:-_PICTURES_KEPT]:
                old.unlink(missing_ok=True)
            return path.name
        return None


def verdict_of(result: Mapping[str, Any]) -> str | None:
    """What a result concludes, with its reason. Most results that only report values have none."""
    if words := [result[key] for key in ("verdict", "summary", "why") if isinstance(result.get(key), str)]:
        return ": ".join(words)
    if isinstance(findings := result.get("findings"), list):
        return f"Findings: {', '.join(finding['code'] for finding in findings) or 'none'}."
    if "episodes" in result and isinstance(metrics := result.get("metrics"), dict):
        means = [_estimate_text(name, metrics[name]) for name in ("success", "return") if name in metrics]
        return f"Over {result['episodes']} episodes, with 95% intervals: {', '.join(means) or 'see the result'}."
    return None


def _estimate_text(name: str, estimate: Mapping[str, Any]) -> str:
    mean, low, high = (
        "unknown" if estimate[key] is None else f"{estimate[key]:.3g}" for key in ("mean", "low", "high")
    )
    return f"{name} {mean} ({low} to {high})"


def _values_text(result: Mapping[str, Any]) -> str:
    """The beginning of each value, so that the cost does not grow with the result."""
    lines = [f"{key}: {_ABRIDGED.repr(value)}" for key, value in result.items() if key not in _SHOWN_APART]
    return _shortened(_without_secrets("\n".join(lines)), _VALUES_CHARACTERS)


def _argument_text(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _HIDDEN if re.fullmatch(_SECRET_NAME, name) else _shortened(_without_secrets(text), _ARGUMENT_CHARACTERS)


def _without_secrets(text: str) -> str:
    """Only as much is searched as could be kept, so that a long text costs no time."""
    return _SECRET_VALUE.sub(rf"\1{_HIDDEN}", _URL_CREDENTIALS.sub("", text[: 2 * _TEXT_CHARACTERS]))


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"


def picture_path(settings: Settings, call: mailbox.Record) -> Path | None:
    """The copy of a call's picture, if it had one and that is still kept."""
    path = ActivityLog(settings).folder / Path(call.get("picture") or "none").name
    return path if path.is_file() else None
