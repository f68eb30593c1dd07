"""What a change of settings would do to a cluster, and what it would cost."""
