"""The handlers of the `live_*` tools."""
