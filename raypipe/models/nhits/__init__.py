"""pytorch-forecasting's NHiTS."""
