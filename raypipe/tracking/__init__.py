"""Sending a run to experiment trackers. They follow the run's files from threads of their own."""
