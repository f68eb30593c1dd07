"""The loops of the operator."""
