"""The flags that say what is to be made of a checkpoint: episodes, a clip or a live view."""

import argparse
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="write one JSON object per episode here")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--clip", type=Path, help="write a GIF here")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--live", action="store_true", help="serve a browser view")
