"""mps-control-daemon: runs NVIDIA's MPS for the GPUs that the config shares that way."""
