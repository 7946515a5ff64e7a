# Apart from the base file, because on a machine with no GPU this reservation fails.
x-gpu: &gpu
  shm_size: 2gb # NCCL passes gradients between GPUs through it, and Docker's default is 64 MB.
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
