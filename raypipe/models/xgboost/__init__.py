"""Gradient-boosted trees for tables. No other package imports xgboost, but for the trainers that run it."""
