"""pytorch-forecasting's TiDEModel."""
