"""Driver upgrades as pure functions: `steps` moves one node, and `roster` says whose turn it is."""
