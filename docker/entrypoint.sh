#!/bin/sh
# Runs its arguments with Isaac Lab's Python, or with python3 in an image that has no Isaac Lab.
set -eu

# The licence and telemetry are the user's to decide, whatever the image presets.
unset ACCEPT_EULA OMNI_KIT_ACCEPT_EULA PRIVACY_CONSENT
case "${ISAAC_MCP_ACCEPT_EULA:-}" in [Yy] | [Yy][Ee][Ss] | [Tt][Rr][Uu][Ee] | 1)
  export ACCEPT_EULA=Y OMNI_KIT_ACCEPT_EULA=YES
esac
case "${ISAAC_MCP_TELEMETRY:-}" in [Yy] | [Yy][Ee][Ss] | [Tt][Rr][Uu][Ee] | 1)
  export PRIVACY_CONSENT=Y
esac

# isaaclab.sh begins with `tabs`, and ends if that does not know the terminal.
export TERM=xterm

# Apptainer passes the host's TMPDIR in, whether or not it is mounted.
if [ ! -d "${TMPDIR:-/tmp}" ]; then TMPDIR=$(mktemp -d -p /tmp); fi

# A user's own task extensions need only be mounted here.
for extension in /workspace/extensions/*/; do
  if [ -d "$extension" ]; then export PYTHONPATH="$extension${PYTHONPATH:+:$PYTHONPATH}"; fi
done
if [ -n "${ISAAC_MCP_TRAIN_PATH:-}" ]; then export PYTHONPATH="$ISAAC_MCP_TRAIN_PATH${PYTHONPATH:+:$PYTHONPATH}"; fi

if [ -x /workspace/isaaclab/isaaclab.sh ]; then
  export ISAAC_MCP_ENGINE="${ISAAC_MCP_ENGINE:-isaac}"
  # These two take TERM themselves, and the shells in between must not die of it first.
  case "${1:-}" in */supervisor.py | *simd.py) trap '' TERM ;; esac
  exec /workspace/isaaclab/isaaclab.sh -p "$@"
fi
exec python3 "$@"
