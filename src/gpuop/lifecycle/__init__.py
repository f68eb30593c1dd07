"""One-off changes to a cluster: installing the CRDs, taking over, and leaving."""
