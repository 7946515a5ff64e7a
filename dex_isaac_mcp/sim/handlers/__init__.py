"""What each command does, on the daemon's main thread. A handler checks everything before it changes anything."""
