"""Series with the two targets `sales`, which are counts, and `margin`, which is large and may be negative."""

import numpy as np

from tests.helpers import job_for, sales_frame

TARGETS = ["sales", "margin"]
ORIGIN = "2024-02-07"  # the last three days, which are held out
IDS = ["shop", "item"]


def shops_frame(has_gaps=True):
    """With gaps, each target lacks other rows, and one series has no margin at all. No row lacks both."""
    frame, random = sales_frame(), np.random.default_rng(1)
    frame["sales"] = frame.sales.round()
    frame["margin"] = 1000 * (frame.sales - 8) + random.normal(0, 500, len(frame))
    if has_gaps:
        lacks_margin = (frame.index % 7 == 3) | (frame.area == 102)
        frame.loc[lacks_margin, "margin"] = np.nan
        frame.loc[(frame.index % 11 == 5) & ~lacks_margin, "sales"] = np.nan
    return frame


def shops_job(frame, folder, data=None, **sections):
    return job_for(frame, folder, data={"target": TARGETS} | (data or {}), **sections)
