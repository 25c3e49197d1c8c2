"""Looks for signs that the data means something other than what the job makes of it."""
