"""Takes a result apart into what a terminal shows: plain values, tables and lines of text."""

import shlex
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

Row = dict[str, Any]

_NAME_COLUMNS = {
    "names": ("pos", "vel", "unit"),
    "driven_names": ("driven_unit", "driven_target", "driven_lower", "driven_upper"),
}
_WHEN = {"always": "always", "together": "while the others move too", "some_poses": "in the start pose"}
_SHORTER = {"rise_time": "rise", "settling_time": "settling", "steady_error": "error", "peak_effort": "peak"}


class Layout:
    """`notes` are each a label, which may be empty, and a text. What would make a table too wide goes there."""

    def __init__(self, result: Mapping[str, Any]) -> None:
        self.values = rest = deepcopy(dict(result))
        self.tables: list[list[Row]] = []
        self.notes = [("", note) for note in rest.pop("notes", [])]
        self.last_words: list[tuple[str, str]] = []
        self._experiments()
        self._columns_by_name()
        self._runs()
        self._joints()
        self._faults()
        self.notes += self.last_words
        rest.update(rest.pop("params", {}))
        for key, value in list(rest.items()):
            if value and isinstance(value, list) and isinstance(value[0], dict):
                self.tables.append(rest.pop(key))
        gains = ("stiffness", "damping", "effort", "velocity")
        if by_joint := {key: rest.pop(key) for key in gains if isinstance(rest.get(key), dict)}:
            joints = next(iter(by_joint.values()))
            self.tables.append(
                [{"joint": name, **{key: gain[name] for key, gain in by_joint.items()}} for name in joints]
            )

    def _experiments(self) -> None:
        """The best's distance has a table only where the best is not the last run."""
        rest = self.values
        if "next" not in rest:
            return
        from dex_isaac_mcp.experiments.host.record.scores import in_words
        from dex_isaac_mcp.experiments.tools.results import Score  # No other call at a terminal need load these.

        self.last_words.append((f"next {rest.pop('next')}", rest.pop("how")))
        if last := rest.pop("last", None):
            if last["id"] == rest.get("best") and "goal_changes" not in rest:
                rest.pop("distance", None)
            rest |= {"last run": f"{last.pop('id')}, {last.pop('state')}", **last}
            rest.pop("meets_goal", None)
        rest.pop("verdict", None)
        analysis = rest.pop("analysis", {})
        self.notes += [(f"trend {tag}", course) for tag, course in analysis.pop("trends", {}).items()]
        self.notes += [("warning undeclared", each) for each in rest.pop("undeclared", ())]
        rest |= {key: value for key, value in analysis.items() if key != "run_name"}
        for key, title in (("distance", "best"), ("scores", "last run" if last else "score")):
            self.notes += [
                (f"{title}, {row['role']}", f"{_verdict(row)} {in_words(Score(**row))}") for row in rest.pop(key, ())
            ]
        for row in rest.get("experiments", ()):
            self.notes += [(row["id"], row.pop(key)) for key in ("hypothesis", "conclusion") if key in row]

    def _columns_by_name(self) -> None:
        rest = self.values
        for names, keys in _NAME_COLUMNS.items():
            if names in rest:
                columns = {"joint": rest.pop(names), **{key: rest.pop(key) for key in keys if key in rest}}
                self.tables.append(
                    [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
                )

    def _runs(self) -> None:
        rest = self.values
        for key in ("latest_metrics", "metrics"):
            self.tables += [[{"metric": name, **row} for name, row in rest.pop(key).items()]] if key in rest else []
        if "differences" in rest and len(runs := [curve["run_name"] for curve in rest["curves"]]) > 1:
            rows = [row for row in rest["differences"] if len(row["values"]) == len(runs)]
            if len(rows) == len(rest["differences"]):
                rest["differences"] = [
                    {"key": row["key"], **dict(zip(runs, row["values"], strict=True))} for row in rows
                ]
        if "command" in rest:
            rest["command"] = shlex.join(rest["command"])

    def _joints(self) -> None:
        rest = self.values
        rest.pop("robot_json", None)
        rows = rest["joints"] if isinstance(rest.get("joints"), list) else []
        for row in rows:
            self.notes += [("", f"{row.get('joint') or row['name']} {remark}") for remark in _take_remarks(row)]
            if "after" in row:
                before, after = row.pop("before") or {}, row.pop("after") or {}
                for key in ("settling_time", "overshoot", "steady_error"):
                    row[key] = " → ".join(
                        "-" if each.get(key) is None else f"{each[key]:.2g}" for each in (before, after)
                    )
        if rows:
            rest["joints"] = [{_SHORTER.get(key, key): value for key, value in row.items()} for row in rows]
        for row in rest.get("disagreements", ()):
            row.update(zip(rest["engines"], row.pop("values"), strict=True))

    def _faults(self) -> None:
        rest = self.values
        for each in rest.pop("findings", []):
            label = f"{each.get('severity', 'warning')} {each['code']}"
            self.notes.append((label, f"{each['message']} {each.get('fix', '')}".strip()))
        for each in rest.pop("blocked", []):
            where = f"{each['joint']} stops at {each['stalls_at']:g}, {_WHEN[each['when']]}"
            self.notes.append((f"blocked {each['cause']}", f"{where}: {each['why']}"))
        for each in rest.pop("failures", []):
            self.notes.append((f"error {each['fault']}", f"with seed {each['seed']}, {each['message']}"))
        self.notes += [("warning", warning) for warning in rest.pop("warnings", [])]


def _verdict(score: Row) -> str:
    return ("passes" if score["passes"] else "fails") + (
        "." if score["sure"] or score["value"] is None else ", not surely."
    )


def _take_remarks(joint: Row) -> Iterator[str]:
    """What only a few joints have."""
    is_passive = joint.pop("passive", False)
    if mimic := joint.pop("mimic", None):
        yield f"= {mimic['multiplier']:g} * {mimic['leader']} + {mimic['offset']:g}"
    elif is_passive:
        yield "is passive."
    if joint.pop("drive_type", None):
        yield f"has an acceleration drive, as stiff as {joint.pop('equivalent_force_stiffness', 0):g} in force."
    joint.pop("limit", None)
    if reason := joint.pop("reason", None):
        yield f"misses the goal. {reason}"
    if touches := joint.pop("touches", None):
        yield f"ends with a contact: {' and '.join(touches)}."
    if "chatter" in joint:
        yield f"chatters by {joint.pop('chatter'):g} at {joint.pop('chatter_hz'):g} Hz."
    if seconds := joint.pop("speed_limited", None):
        yield f"is at its velocity limit for {seconds:g} s."
    if errors := joint.pop("uncertainty", None):
        yield "has these standard errors: " + ", ".join(f"{name} {error:g}" for name, error in errors.items()) + "."
    for group in joint.pop("inseparable", ()):
        yield f"has figures that the log does not decide: {', '.join(group)}."
