"""pytorch-forecasting's DeepAR."""
