"""The forms in which `predict` delivers forecasts: a folder of parquet, one file, or rows of a Delta table."""
