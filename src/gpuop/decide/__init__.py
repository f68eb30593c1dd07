"""Pure decisions from a snapshot: node labels, drift, health and status."""
