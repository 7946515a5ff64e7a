# For a window. The X server must admit your own user: xhost +si:localuser:$USER
x-display: &display
  environment:
    DISPLAY: ${DISPLAY:-}
  volumes:
    - {type: bind, source: /tmp/.X11-unix, target: /tmp/.X11-unix, read_only: true}

services:
  simd: *display
  isaac-lab: *display
