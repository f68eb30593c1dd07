"""gpu-feature-discovery: describes a node's GPUs in labels."""
