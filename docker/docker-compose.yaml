# The compose runner sets the variables below. By hand, `dex-isaac compose ARGS` sets them too.
name: dex-isaac-mcp

x-common: &common
  image: dex-isaac-mcp:isaac-lab-2.3.2
  build: .
  user: ${ISAAC_MCP_USER:-1000:1000}
  group_add: ["1234"] # The group of Isaac Sim's files.
  init: true
  network_mode: host
  entrypoint: [/bin/sh, /entrypoint.sh]
  environment:
    HOME: /home/isaac
    USER: isaac # The host's user has no entry in the image's /etc/passwd, and torch asks for a name.
    TERM: xterm
    PYTHONUNBUFFERED: "1"
    TINI_KILL_PROCESS_GROUP: "1" # isaaclab.sh does not pass signals on.
    ISAAC_MCP_HOME: ${ISAAC_MCP_HOME:-/workspace/dex-isaac-mcp}
    ISAAC_MCP_ACCEPT_EULA: ${ISAAC_MCP_ACCEPT_EULA:-}
    ISAAC_MCP_TELEMETRY: ${ISAAC_MCP_TELEMETRY:-}
  # Docker must create none of these on the host: the folder would be root's, and Kit would die of it.
  volumes:
    - {type: bind, source: ./entrypoint.sh, target: /entrypoint.sh, read_only: true}
    # At the same path on both sides, so that a path in a result is the host's.
    - type: bind
      source: ${ISAAC_MCP_HOME:-..}
      target: ${ISAAC_MCP_HOME:-/workspace/dex-isaac-mcp}
      bind: &existing {create_host_path: false}
    - {type: bind, source: "${ISAAC_MCP_LOGS_DIR:-../logs}", target: /workspace/isaaclab/logs, bind: *existing}
    - {type: bind, source: "${ISAAC_MCP_HOME:-..}/.cache/kit/home", target: /home/isaac, bind: *existing}
    - {type: bind, source: "${ISAAC_MCP_HOME:-..}/.cache/kit/cache", target: /isaac-sim/kit/cache, bind: *existing}
    - {type: bind, source: "${ISAAC_MCP_HOME:-..}/.cache/kit/data", target: /isaac-sim/kit/data, bind: *existing}
    - {type: bind, source: "${ISAAC_MCP_HOME:-..}/.cache/kit/logs", target: /isaac-sim/kit/logs, bind: *existing}

services:
  simd:
    <<: *common
    working_dir: ${ISAAC_MCP_HOME:-/workspace/dex-isaac-mcp}
  isaac-lab:
    <<: *common
    working_dir: /workspace/isaaclab
