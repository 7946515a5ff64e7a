"""The flags that say what a job is to make: a checkpoint's episodes, clip, view or export, or a reward audit."""

import argparse
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a job that runs a checkpoint."""
    parser.add_argument("--out", type=Path, help="write one JSON object per episode to this file")
    parser.add_argument("--episodes", type=int, help="how many episodes to write to --out")
    parser.add_argument("--clip", type=Path, help="write a GIF to this file")
    parser.add_argument("--seconds", type=float, help="how long the GIF is to be")
    parser.add_argument("--export", type=Path, help="write the network and what describes it into this folder")
    parser.add_argument("--live", action="store_true", help="serve a browser view")


def add_audit_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a job that audits a task's reward."""
    parser.add_argument("--audit", type=Path, help="write the episodes of untrained policies to this file")
    parser.add_argument("--metric", default="return", help="the episode metric that progress is measured by")
    parser.add_argument("--lower", action="store_true", help="a lower value of --metric is better")
