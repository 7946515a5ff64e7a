"""The handlers of the `train_*` tools. A call imports only its own, which keeps a poll quick."""

HANDLERS = {
    "train_start": "start.start",
    "train_tasks": "tasks.list_tasks",
    "train_list": "follow.list_runs",
    "train_status": "follow.status",
    "train_logs": "follow.logs",
    "train_checkpoints": "follow.checkpoints",
    "train_stop": "follow.stop",
    "train_wait": "follow.wait",
    "train_metrics": "metrics.metrics",
    "train_plot": "figures.plot",
    "train_compare": "figures.compare",
    "train_eval": "policies.evaluate",
    "train_play": "policies.play",
}
