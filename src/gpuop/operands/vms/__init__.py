"""Operands that hand GPUs to virtual machines, under KubeVirt or Kata."""
