"""Blocks to batches: the plan and the cut in plain NumPy, and the Ray Data streams around them."""
