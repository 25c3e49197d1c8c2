"""Sizes far above real use, past which input is refused before it can exhaust memory or the disk."""

JOB_FILE_BYTES = 2_000_000
JOB_NESTING = 20
JOB_VALUES = 250_000  # with each YAML alias counted as what it stands for
FILE_COLUMNS = 200_000
CSV_LINE_BYTES = 32_000_000
SERIES_INPUTS = 2_000
WINDOW_STEPS = 200_000  # history and horizon
# Gap filling may make this many time steps of each row, or FREE_STEPS in a task whatever its rows.
GROWTH = 50
FREE_STEPS = 1_000_000
MAGNITUDE = 1e30  # above it lie the marks that netCDF and GIS tools put for a missing value
STANDARDISED = 1e15  # an input is clipped there, since float32 must hold its square
PLACEHOLDER_YEARS = (1, 9000)  # up to the first and from the second, a date stands for "never" or "unknown"
