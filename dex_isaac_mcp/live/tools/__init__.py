"""The `live_*` tools. The host reads a session's files, or passes the command to the run through its mailbox."""
