"""Delta and Iceberg tables. Their libraries read the log, and raypipe's own tasks read the parquet files it names."""
