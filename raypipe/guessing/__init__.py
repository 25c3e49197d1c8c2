"""Guesses a job file from a sample of the data, for `raypipe init`. The entry point is `guess.guess_job`."""
