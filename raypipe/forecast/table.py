"""Predictions for a table. Each task reads its share of the files, and writes a row for each row."""

from functools import partial

import numpy as np
import pyarrow as pa

from raypipe.data.batch_files import in_tables
from raypipe.data.cache import write_parquet
from raypipe.data.columns import restore_type
from raypipe.data.convert import Converter
from raypipe.data.gather import RunStage, rows_per_task
from raypipe.data.parts import Part, shares
from raypipe.data.rows import read_batches
from raypipe.errors import InputError
from raypipe.forecast import output
from raypipe.forecast.request import Outcome, Request
from raypipe.job_data import unclaimed
from raypipe.models.saved import SavedModel
from raypipe.storage import Location

_MOST_ROWS_A_BATCH = 1 << 14
_ROWS_A_FILE = 1 << 20
_TASKS_AT_ONCE = 4  # a task holds only a batch, and starts by loading the model


def _predict_share(task: tuple[int, list[Part]], request: Request, staging: Location) -> tuple[int, int]:
    """Returns the rows, and how many of them lie in the training period."""
    saved, source = SavedModel.load(request.model), request.source
    model, targets, time = saved.job.model, saved.job.data.targets, saved.job.data.time
    cutter, predict = model.cutter(saved.job, saved.encoders.scalers), model.predictor(saved)
    names = ["prediction"] if len(targets) == 1 else [f"prediction_{target}" for target in targets]

    def predicted(batch: pa.RecordBatch, origin: str) -> pa.Table:
        converter, count = Converter(batch, origin), batch.num_rows
        rows = {
            "features": converter.matrix(source.data.features),
            "target": np.full((count, len(targets)), np.nan),
            "weight": np.zeros(count, np.float32),
            "origin": converter.times(time, exact=False).fill_null(0).to_numpy() if time else np.zeros(count, np.int64),
            "row": np.arange(count),
        }
        values = predict(cutter.finish(rows, training=False)).astype(np.float64)
        ids = {each.name: restore_type(batch[each.name], each.type) for each in source.id_types}
        return pa.table(ids | {unclaimed(name, set(ids)): column for name, column in zip(names, values.T, strict=True)})

    number, share = task
    size = min(max(rows_per_task(source.data) // 2, 1), _MOST_ROWS_A_BATCH)
    tables = (
        predicted(batch, part.location.shown())
        for part in share
        for batch in read_batches(part, source.data, source.selection, size)
    )
    rows = inside = 0
    for piece, table in enumerate(in_tables(tables, _ROWS_A_FILE)):
        write_parquet(table, staging / output.part_name(number, piece))
        rows += len(table)
        for batch in table.to_batches() if time else ():
            times = Converter(batch, "").times(str(time), exact=False).drop_null().to_numpy()
            inside += int((times <= saved.series["last_trained"][0].as_py()).sum())
    return rows, inside


def predict_table(request: Request, staging: Location, run_stage: RunStage) -> Outcome:
    source = request.source
    tasks = list(enumerate(shares(source.parts, _TASKS_AT_ONCE * rows_per_task(source.data), has_time=True)))
    work = partial(_predict_share, request=request, staging=staging)
    rows, inside = np.sum(list(run_stage("forecast", work, tasks)), axis=0).tolist()
    if not rows:
        raise InputError("No row lies at or after --origin. Choose an earlier one, or leave it out.")
    return Outcome(rows, inside, pa.table({"hash": pa.array([], pa.uint64()), "reason": pa.array([], pa.string())}))
