"""The flags that say what a job is to make: episodes, a clip or a live view of a checkpoint, or a reward audit."""

import argparse
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="write one JSON object per episode here")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--clip", type=Path, help="write a GIF here")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--live", action="store_true", help="serve a browser view")


def add_audit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--audit", type=Path, help="write the episodes of untrained policies here")
    parser.add_argument("--metric", default="return", help="what progress is measured by")
    parser.add_argument("--lower", action="store_true", help="less of it is better")
