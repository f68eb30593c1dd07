"""Client, watch cache, work queue and lease. Knows nothing of GPUs."""
