# Apart from the base file, because on a machine with no GPU this reservation fails.
x-gpu: &gpu
  environment:
    NVIDIA_DRIVER_CAPABILITIES: all
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  simd: *gpu
  isaac-lab: *gpu
