"""Amazon's pretrained models Chronos-2 and Chronos-Bolt, through the library chronos-forecasting."""
