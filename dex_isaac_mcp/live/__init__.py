"""Watching and steering a run while it trains.

`tools` declares the `live_*` tools, and `host` handles them in the host process. `film`, `diagnosis` and `browser_view`
turn recordings into pictures and reports, in processes of their own. The rest runs inside the training process:

- `attach.wrap` hooks an env, through an adapter from `envs`; the RL library gets one from `learners`.
- `session.LiveSession` is called at each step and each iteration, and drives everything else.
- `steered_run.SteeredRun` makes, records and undoes every change.
- `request_handlers` carries out the requests in the mailbox, and `writer` keeps the session's files.
"""
