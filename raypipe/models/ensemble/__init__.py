"""An ensemble: trained models of other kinds, whose forecasts are averaged with weights."""
