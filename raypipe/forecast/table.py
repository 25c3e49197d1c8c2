"""`predict` for a table. Each task reads its share of the files, and writes a prediction for each row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.gather import rows_per_task
from raypipe.dataset.table_labels.codes import LabelCoder
from raypipe.errors import InputError
from raypipe.executor import Executor
from raypipe.forecast.classes import class_columns
from raypipe.forecast.device import Device
from raypipe.forecast.files import forecast_file_name
from raypipe.forecast.request import ForecastRequest, ForecastSummary
from raypipe.job.data import unclaimed_name
from raypipe.job.labels import class_target
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.sources.canonical_rows import table_labels
from raypipe.sources.convert import Converter
from raypipe.sources.file_parts import Part, divide_among_tasks
from raypipe.sources.findings import Findings
from raypipe.sources.id_types import restore_times, restore_type, with_text_ids
from raypipe.sources.source import Source
from raypipe.sources.text import values_type
from raypipe.storage.batch_files import join_into_tables
from raypipe.storage.location import Location
from raypipe.storage.parquet import write_parquet

RowPredictor = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_ROWS_PER_BATCH = 1 << 14
_ROWS_PER_FILE = 1 << 20
# A task gets this many times the usual rows, since it holds only one batch at a time and must first load the model.
_TASK_SIZE_FACTOR = 4
_NONE_SKIPPED = pa.schema({"hash": pa.uint64(), "reason": pa.string(), "supply": pa.string()}).empty_table()


def table_shares(source: Source) -> list[list[Part]]:
    """Divide the table's files into a share for each task."""
    return divide_among_tasks(source.parts, _TASK_SIZE_FACTOR * rows_per_task(source.data), source.data)


def table_batch_size(source: Source) -> int:
    """Choose how many rows a task reads and predicts at once."""
    return min(max(rows_per_task(source.data) // 2, 1), _MAX_ROWS_PER_BATCH)


def load_row_predictor(saved: SavedModel, device: Device) -> RowPredictor:
    """Load the model as a function from features [row, feature] and times [row] to predictions [row, value].

    The features are as `LabelCoder` gives them, and that function overwrites them. A classifier's values are the
    probabilities of its classes.
    """
    job = saved.job
    cutter = kind_of(job).cutter(saved.encoders.scalers, None)
    predictor = device.predictor(saved)

    def predict_rows(features: np.ndarray, times: np.ndarray) -> np.ndarray:
        row_count = len(features)
        batch = {
            "features": features,
            "target": np.full((row_count, len(job.data.targets)), np.nan),
            "weight": np.zeros(row_count, np.float32),
            "origin": times,
            "row": np.arange(row_count),
        }
        return predictor(cutter.finish(batch, training=False)).astype(np.float64)

    return predict_rows


def predict_table(request: ForecastRequest, staging: Location, executor: Executor) -> ForecastSummary:
    """Write a prediction for each row to the staging folder.

    If a task meets ids that do not fit their column's type, all tasks run again and write that column as text.
    """
    source = request.source
    id_types = source.id_types
    tasks = list(enumerate(table_shares(source)))
    while True:
        work = partial(_predict_share, request=request, id_types=id_types, staging=staging)
        summary = ForecastSummary.combine(list(executor.map("forecast", work, tasks)))
        needed_types = with_text_ids(id_types, summary.findings)
        if needed_types == id_types:
            break
        id_types = needed_types
    if not summary.forecast:
        raise _no_rows_error()
    return replace(summary, findings=source.findings + summary.findings)


def _predict_share(
    task: tuple[int, list[Part]], request: ForecastRequest, id_types: pa.Schema, staging: Location
) -> ForecastSummary:
    """Predict the rows of one share, and write them. It stops early at ids that do not fit their type."""
    task_number, share = task
    saved = SavedModel.load(request.model)
    findings = Findings()
    predict_batch = _BatchPredictor(request, saved, load_row_predictor(saved, request.device), findings)
    batches = _read_while_ids_fit(request.source, share, id_types, findings)
    row_count = 0
    files = []
    for file_number, table in enumerate(
        join_into_tables((predict_batch(rows, id_types) for rows in batches), _ROWS_PER_FILE)
    ):
        files.append(forecast_file_name(task_number, file_number))
        write_parquet(table, staging / files[-1])
        row_count += len(table)
    return ForecastSummary(row_count, predict_batch.inside_training, _NONE_SKIPPED, findings, files=files)


def predict_rows_in_memory(
    request: ForecastRequest, saved: SavedModel, predict_rows: RowPredictor
) -> tuple[pa.Table, list[str]]:
    """Return a prediction for each row of a source that is small, and a warning if some have unseen labels."""
    source, findings = request.source, Findings()
    batches = [rows for _, rows in source.reader.batches(source.parts, table_batch_size(source), findings)]
    if not batches:
        raise _no_rows_error()
    predict_batch = _BatchPredictor(request, saved, predict_rows, findings)
    table = pa.concat_tables(predict_batch(rows, with_text_ids(source.id_types, findings)) for rows in batches)
    unseen = findings.root.get("row_with_unseen_label")
    return table, Findings({"row_with_unseen_label": unseen}).lines() if unseen else []


def _no_rows_error() -> InputError:
    return InputError("No row lies at or after --origin. Choose an earlier one, or leave it out.")


@dataclass
class _BatchPredictor:
    """Turns batches of rows into the user's table of predictions, and counts what it meets."""

    request: ForecastRequest
    saved: SavedModel
    predict_rows: RowPredictor
    findings: Findings
    inside_training: int = 0

    def __call__(self, converter: Converter, id_types: pa.Schema) -> pa.Table:
        time_column = self.saved.job.data.time_name
        if time_column:
            times = converter.times(time_column, exact=False)
        else:
            times = pa.nulls(converter.batch.num_rows, pa.int64())
        self.inside_training += pc.less_equal(times, self.saved.series["last_trained"][0]).true_count
        data = self.request.data
        features = converter.matrix(data.features)  # [row, feature]
        self.findings.note("missing_value", int(np.isnan(features).sum()))
        if data.categoricals:
            coder = LabelCoder(data, self.saved.encoders.vocabularies)
            features = np.hstack([features, coder.input_codes(table_labels(converter, data), self.findings)])
        predictions = self.predict_rows(features, times.fill_null(0).to_numpy())  # [row, value]
        ids = {field.name: _id_column(converter, field, time_column) for field in id_types}
        if class_target(self.saved.job.data):
            columns = class_columns(self.saved, predictions)
        else:
            columns = self.request.output.columns(predictions)
        return pa.table(ids | {unclaimed_name(name, set(ids)): column for name, column in columns.items()})


def _read_while_ids_fit(
    source: Source, share: list[Part], id_types: pa.Schema, findings: Findings
) -> Iterator[Converter]:
    for _, converter in source.reader.batches(share, table_batch_size(source), findings):
        if with_text_ids(id_types, findings) != id_types:
            return
        yield converter


def _id_column(converter: Converter, field: pa.Field, time_column: str | None) -> pa.Array:
    """Convert a batch's id or time column to the type that it has in the output."""
    column = converter.batch[field.name]
    if field.name == time_column:
        return restore_times(column, field)
    if values_type(column.type) != values_type(field.type):
        column = converter.text(field.name).cast(pa.string())
    return restore_type(column, field)
