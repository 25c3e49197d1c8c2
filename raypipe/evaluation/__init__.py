"""Backtests, and what is made of them: scores and calibration."""
