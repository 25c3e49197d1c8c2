"""Reads the time column, in all the forms that files have it in."""
