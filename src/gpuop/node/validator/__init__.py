"""nvidia-validator: proves one layer of a node, and leaves a file that says so."""
