"""The declarations of the `live_*` tools: their arguments and their results.

The host answers each by reading a session's files, or by passing the command to the run through its mailbox.
"""
