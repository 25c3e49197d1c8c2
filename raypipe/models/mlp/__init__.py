"""A feed-forward network for tables."""
