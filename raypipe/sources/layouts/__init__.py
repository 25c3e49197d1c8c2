"""Melts the layouts that spread the target over many columns to the long layout, as they are read."""
