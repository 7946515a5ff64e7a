"""The handlers of the `live_*` tools. A call imports only its own."""

HANDLERS = {
    "live_status": "record.status",
    "live_knobs": "record.knobs",
    "live_events": "record.events",
    "live_metrics": "metrics.metrics",
    "live_set": "steering.set_knobs",
    "live_add_reward": "steering.add_reward",
    "live_curriculum": "steering.curriculum",
    "live_checkpoint": "steering.checkpoint",
    "live_control": "steering.control",
    "live_look": "watching.look",
    "live_diagnose": "watching.diagnose",
}
