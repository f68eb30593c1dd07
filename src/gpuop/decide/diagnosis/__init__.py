"""The first broken link between a GPU and a pod, with its evidence, cause and cure."""
