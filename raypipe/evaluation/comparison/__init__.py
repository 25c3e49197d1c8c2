"""Scores several runs on the same points, and says how sure their differences are."""
