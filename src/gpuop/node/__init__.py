"""The programs that run on a GPU node."""
