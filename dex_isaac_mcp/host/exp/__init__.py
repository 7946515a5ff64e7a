"""The handlers of the `exp_*` tools, and the detached process that drives an experiment."""

HANDLERS = {
    "exp_goal": "goals.set_goal",
    "exp_audit": "auditing.audit",
    "exp_propose": "proposals.propose",
    "exp_run": "running.run",
    "exp_conclude": "notes.conclude",
    "exp_note": "notes.add_note",
    "exp_status": "reading.status",
    "exp_report": "reading.report",
}
