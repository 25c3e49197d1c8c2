"""Gradient-boosted trees, for tables and series. Outside this package, only the training loop imports xgboost."""
