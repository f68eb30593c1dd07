"""Typed resources, node facts, pools and names. Touches nothing."""
