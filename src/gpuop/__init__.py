"""A Kubernetes operator that makes NVIDIA GPU nodes usable and keeps them so."""
