"""Splits a tool's result into what a terminal shows: single values, tables, and notes below them."""

import shlex
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

Row = dict[str, Any]

# A key that lists joint names, and the keys whose lists are in the same order.
_PARALLEL_LISTS = {
    "names": ("pos", "vel", "unit"),
    "driven_names": ("driven_unit", "driven_target", "driven_lower", "driven_upper"),
}
_GAINS = ("stiffness", "damping", "effort", "velocity")
_WHEN_BLOCKED = {"always": "always", "together": "while the others move too", "some_poses": "in the start pose"}
_SHORT_HEADERS = {"rise_time": "rise", "settling_time": "settling", "steady_error": "error", "peak_effort": "peak"}


class Remark(NamedTuple):
    """A line of text below the tables. The first word of its label, which may be empty, chooses the label's colour."""

    label: str
    text: str


class Layout:
    """A result, rearranged for a terminal. Text that would make a table too wide becomes a note.

    `values` starts as a copy of the result. Each step takes out the keys that it knows, and what is left is shown as
    single values.
    """

    def __init__(self, result: Mapping[str, Any]) -> None:
        self.values = deepcopy(dict(result))
        self.tables: list[list[Row]] = []
        self.notes = [Remark("", note) for note in self.values.pop("notes", [])]
        next_step = None
        if "next" in self.values:
            next_step = Remark(f"next {self.values.pop('next')}", self.values.pop("how"))
            self._take_experiments()
        if "fell" in self.values:
            self._take_policy_run()
        self._take_policy_rows()
        self._take_parallel_lists()
        self._take_runs()
        self._take_joints()
        self._take_problems()
        if next_step:
            self.notes.append(next_step)
        self.values.update(self.values.pop("params", {}))
        self._take_lists_of_rows()
        self._take_gains()

    def _take_experiments(self) -> None:
        """Lay out an `exp_*` result. The best experiment's scores are shown only if they differ from the last run's."""
        # These are imported here, so that no other call has to load them.
        from dex_isaac_mcp.experiments.host.record.scores import describe_score
        from dex_isaac_mcp.experiments.tools.results import Score

        values = self.values
        last = values.pop("last", None)
        if last:
            if last["id"] == values.get("best") and "goal_changes" not in values:
                values.pop("distance", None)
            values["last run"] = f"{last.pop('id')}, {last.pop('state')}"
            values.update(last)
            values.pop("meets_goal", None)
        values.pop("verdict", None)
        analysis = values.pop("analysis", {})
        self.notes += [Remark(f"trend {tag}", trend) for tag, trend in analysis.pop("trends", {}).items()]
        self.notes += [Remark("warning undeclared", difference) for difference in values.pop("undeclared", ())]
        analysis.pop("run_name", None)
        values.update(analysis)
        for key, title in (("distance", "best"), ("scores", "last run" if last else "score")):
            for score in values.pop(key, ()):
                text = f"{_score_outcome(score)} {describe_score(Score(**score))}"
                self.notes.append(Remark(f"{title}, {score['role']}", text))
        for row in values.get("experiments", ()):
            self.notes += [Remark(row["id"], row.pop(key)) for key in ("hypothesis", "conclusion") if key in row]

    def _take_policy_run(self) -> None:
        """Of the diagnosis only the findings are shown, because the gait and the velocity say the rest."""
        values = self.values
        values["findings"] = values.pop("diagnosis", {}).get("findings", [])
        values.update(values.pop("gait", {}))
        comparison = values.pop("comparison", {})
        values.update({key: comparison[key] for key in ("explanations", "plot") if key in comparison})

    def _take_policy_rows(self) -> None:
        self.notes += [Remark("worked out", text) for text in self.values.pop("worked_out", ())]
        self.notes += [Remark("choice", text) for text in self.values.pop("choices", ())]
        for row in self.values.pop("evidence", ()):
            self.notes.append(Remark("tried", f"{row['version']}: {row['outcome']}"))
        for row in self.values.get("tolerances", ()):
            self.values.pop("limits", None)
            self.notes.append(Remark(row["disturbance"], row.pop("meaning")))

    def _take_parallel_lists(self) -> None:
        for names_key, keys in _PARALLEL_LISTS.items():
            if names_key not in self.values:
                continue
            columns = {"joint": self.values.pop(names_key)}
            columns.update({key: self.values.pop(key) for key in keys if key in self.values})
            rows = zip(*columns.values(), strict=True)
            self.tables.append([dict(zip(columns, row, strict=True)) for row in rows])

    def _take_runs(self) -> None:
        values = self.values
        for key in ("latest_metrics", "metrics"):
            if key in values:
                self.tables.append([{"metric": name, **row} for name, row in values.pop(key).items()])
        if "differences" in values:
            runs = [curve["run_name"] for curve in values["curves"]]
            rows = values["differences"]
            if len(runs) > 1 and all(len(row["values"]) == len(runs) for row in rows):  # Give each run a column.
                values["differences"] = [
                    {"key": row["key"], **dict(zip(runs, row["values"], strict=True))} for row in rows
                ]
        if "command" in values and "run_name" in values:
            values["command"] = shlex.join(values["command"])

    def _take_joints(self) -> None:
        values = self.values
        values.pop("robot_json", None)
        joints = values.get("joints")
        rows = [row for row in joints if isinstance(row, dict)] if isinstance(joints, list) else []
        for row in rows:
            self.notes += [Remark("", f"{row.get('joint') or row['name']} {remark}") for remark in _take_remarks(row)]
            if "after" in row:
                before = row.pop("before") or {}
                after = row.pop("after") or {}
                for key in ("settling_time", "overshoot", "steady_error"):
                    row[key] = f"{_two_digits(before.get(key))} → {_two_digits(after.get(key))}"
        if rows:
            values["joints"] = [{_SHORT_HEADERS.get(key, key): value for key, value in row.items()} for row in rows]
        for row in values.get("disagreements", ()):
            row.update(zip(values["engines"], row.pop("values"), strict=True))

    def _take_problems(self) -> None:
        for finding in self.values.pop("findings", []):
            label = f"{finding.get('severity', 'warning')} {finding['code']}"
            mending = (
                " With --json, this finding has a `call` that writes a mended copy." if finding.get("call") else ""
            )
            self.notes.append(Remark(label, f"{finding['message']} {finding.get('fix', '')}".strip() + mending))
        for blocked in self.values.pop("blocked", []):
            where = f"{blocked['joint']} stops at {blocked['stalls_at']:g}, {_WHEN_BLOCKED[blocked['when']]}"
            self.notes.append(Remark(f"blocked {blocked['cause']}", f"{where}: {blocked['why']}"))
        for failure in self.values.pop("failures", []):
            self.notes.append(Remark(f"error {failure['fault']}", f"with seed {failure['seed']}, {failure['message']}"))
        self.notes += [Remark("warning", warning) for warning in self.values.pop("warnings", [])]

    def _take_lists_of_rows(self) -> None:
        for key, value in list(self.values.items()):
            if value and isinstance(value, list) and isinstance(value[0], dict):
                self.tables.append(self.values.pop(key))

    def _take_gains(self) -> None:
        """Make one table of the gains that differ from joint to joint."""
        gains = {key: self.values.pop(key) for key in _GAINS if isinstance(self.values.get(key), dict)}
        if not gains:
            return
        rows = []
        for joint in next(iter(gains.values())):
            rows.append({"joint": joint, **{key: by_joint[joint] for key, by_joint in gains.items()}})
        self.tables.append(rows)


def _two_digits(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}"


def _score_outcome(score: Row) -> str:
    outcome = "passes" if score["passes"] else "fails"
    if score["sure"] or score["value"] is None:
        return f"{outcome}."
    return f"{outcome}, but that could be chance."


def _take_remarks(joint: Row) -> Iterator[str]:
    """Take from a joint's row the keys that few joints have, and yield each as a sentence that follows its name."""
    is_passive = joint.pop("passive", False)
    if mimic := joint.pop("mimic", None):
        yield f"= {mimic['multiplier']:g} * {mimic['leader']} + {mimic['offset']:g}"
    elif is_passive:
        yield "is passive."
    if joint.pop("drive_type", None):
        stiffness = joint.pop("equivalent_force_stiffness", 0)
        yield f"has an acceleration drive, which acts like a force drive of stiffness {stiffness:g}."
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
        yield f"has parameters that this log does not determine: {', '.join(group)}."
