"""Captions where matplotlib, which finds the system's fonts, may be missing."""

import subprocess
import sys


def run_python(script):
    subprocess.run(
        [sys.executable, "-c", f"import sys\nfrom dex_isaac_mcp.media import captions\n{script}"], check=True
    )


def test_a_plain_caption_does_not_import_matplotlib():
    run_python("captions.caption_layer('after tuning', (320, 240))\nassert 'matplotlib' not in sys.modules")


def test_without_matplotlib_other_characters_give_a_warning_and_no_error():
    run_python(
        "sys.modules['matplotlib'] = None\n"
        "captions.caption_layer('抓取', (320, 240))\n"
        "assert 'matplotlib' in captions.caption_warnings('抓取')[0]"
    )
