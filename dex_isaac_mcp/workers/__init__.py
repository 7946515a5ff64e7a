"""One-shot programs that the host runs in a subprocess, because they need numpy or USD."""
