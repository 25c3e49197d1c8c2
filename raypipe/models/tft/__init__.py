"""pytorch-forecasting's TemporalFusionTransformer. No other package imports pytorch-forecasting."""
