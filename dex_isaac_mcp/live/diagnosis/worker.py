"""Diagnoses a trace file."""

from pathlib import Path

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.live.diagnosis.report import diagnose
from dex_isaac_mcp.runners.worker_process import serve

if __name__ == "__main__":
    serve(lambda request: dump(diagnose(Path(request["path"]))))
