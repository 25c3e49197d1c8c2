"""Ray Train and Lightning: the driver, the workers' loop, checkpoints and records."""
