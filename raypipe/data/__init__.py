"""Files to blocks: sources, cleaning, the time grid, encoders and the cache."""
