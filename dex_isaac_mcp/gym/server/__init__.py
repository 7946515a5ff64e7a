"""Serves envs over HTTP.

The server process only routes requests. Each env lives in a worker process of its own, which answers in one *dialect*:
`native` for `GymMCPClient`, `compat` for gym-mcp-client, or `agent` for the `env_*` tools.
"""
