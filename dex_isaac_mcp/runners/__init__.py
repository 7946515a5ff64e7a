"""Where a job runs. Its folder is the record: the command, the whole output and the exit status."""
