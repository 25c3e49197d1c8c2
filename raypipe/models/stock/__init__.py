"""What pytorch-forecasting's models share, apart from the TFT: one adapter from raypipe's batches, and the export."""
