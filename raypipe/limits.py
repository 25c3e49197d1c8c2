"""Limits far above real use. Input beyond them is refused before it can exhaust memory or the disk."""

JOB_FILE_BYTES = 2_000_000
JOB_NESTING = 20
JOB_VALUES = 250_000  # a YAML alias counts as all the values that it stands for
FILE_COLUMNS = 200_000
CSV_LINE_BYTES = 32_000_000
SERIES_INPUTS = 2_000
LABELS = 1 << 24  # of a table's categorical, whose codes must be exact in float32
CLASSES = 1_000
WINDOW_STEPS = 200_000  # history and horizon together
DISTINCT_TIMES = 1_000_000  # that `data.frequency: observed` may have, and that are searched for holes
CALENDAR_YEARS = 128  # on either side of the first time, for a calendar whose steps are not evenly spaced

# Gap filling may make up to this many time steps for each row. A task may always make a million, however few its rows.
MAX_FILLED_STEPS_PER_ROW = 50
ALWAYS_ALLOWED_STEPS = 1_000_000
TRAILING_STEPS = 100_000  # that a series may have after its last target, on top of those

# netCDF and GIS tools mark a missing value with a number above this one.
MAX_VALUE_MAGNITUDE = 1e30

# A standardised input is clipped at this size, because float32 must be able to hold its square.
MAX_STANDARDISED_VALUE = 1e15

# A date in or before the first year, or in or after the second, stands for "never" or "unknown".
PLACEHOLDER_YEARS = (1, 9000)
