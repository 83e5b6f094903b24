# Adds an NVIDIA card, through NVIDIA's container toolkit:
#   docker compose -f compose.yaml -f compose.gpu.yaml up --build
services:
  opmux:
    build:
      target: cuda
    # The driver, NVRTC and cuBLAS take host memory too, and NVRTC may write temporary files.
    mem_limit: 6g
    tmpfs: [/tmp]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  # The job's own container needs no card. Unbound, work this small would stay on the CPU.
  training:
    command: [--device=gpu]
