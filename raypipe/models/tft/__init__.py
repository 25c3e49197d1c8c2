"""pytorch-forecasting's TemporalFusionTransformer."""
