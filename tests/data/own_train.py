"""A user's own training script, with only the standard library. It runs the Python statements given after --do."""

import json
import os
import sys

print("argv", json.dumps(sys.argv[1:]))
print("cwd", os.getcwd())  # noqa: PTH109
if "--do" in sys.argv:
    exec(sys.argv[sys.argv.index("--do") + 1])
