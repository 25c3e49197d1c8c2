"""Trees on series. Each step of a window's horizon becomes a row, whose features sum up the window's history."""
