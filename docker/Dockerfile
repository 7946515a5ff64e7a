# Isaac Lab 2.3.2, made fit to run as any user. The workbench itself is mounted at launch, not installed.
ARG BASE_IMAGE=nvcr.io/nvidia/isaac-lab:2.3.2@sha256:388dbc806f48359a964cb9f807feb226da95d0a107f470fdcad9780ea10fe6f2
FROM ${BASE_IMAGE}

USER root
# Only the top folder: a recursive chmod would copy all of Isaac Sim into a new layer.
RUN chmod a+rx /isaac-sim && mkdir -p /isaac-sim/kit/cache /isaac-sim/kit/data /isaac-sim/kit/logs

# For a daemon that is run in the foreground, with no host to parse its meshes and mount its robot.
RUN TERM=xterm /workspace/isaaclab/isaaclab.sh -p -m pip install --no-cache-dir --no-deps \
    lxml==6.2.1 pycollada==0.9.3 example-robot-data==6.0.0

# Motion is planned in a worker, with packages of its own that Isaac's process never sees.
RUN TERM=xterm /workspace/isaaclab/isaaclab.sh -p -m pip install --no-cache-dir --target /opt/planner \
    mujoco==4.2.0 mink==1.3.0 ompl==2.0.1 coacd==1.0.14 \
    && printf '#!/bin/sh\nPYTHONPATH=/opt/planner exec /isaac-sim/python.sh "$@"\n' >/usr/local/bin/planner-python \
    && chmod a+rx /usr/local/bin/planner-python
ENV ISAAC_MCP_PLANNER_PYTHON=/usr/local/bin/planner-python
