"""Numbers the time steps. A `TimeGrid` is the data's calendar, and `choice.find_grid` picks one for the data."""
