"""Checks the members of an ensemble, and fits their weights on the validation period."""
