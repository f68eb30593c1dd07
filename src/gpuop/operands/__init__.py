"""A module per operand, each a pure function from a site to objects."""
