"""Answer forecasts over HTTP with Ray Serve: RUN=runs/retail serve run jobs.serve:app

POST {"rows": [{"store": "a", "date": "2024-01-01", "sales": 3}, ...]}, with an optional "origin". The answer has the
forecasts as "rows". Requests that come together share one call of the model. It needs `pip install 'ray[serve]'`.
"""

import asyncio
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import raypipe
from raypipe import InputError

MAX_BATCH = 32


@dataclass
class Query:
    frame: pd.DataFrame
    origin: str | int | None


def parse(body: bytes) -> Query:
    try:
        content = json.loads(body)
    except ValueError as error:
        raise InputError(f"The body is no JSON: {error}.") from None
    rows = content.get("rows") if isinstance(content, dict) else None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('The body needs "rows", a list with an object for each row.')
    if not isinstance(content.get("origin"), str | int | None):
        raise InputError('"origin" must be a time, such as "2024-07-01".')
    return Query(pd.DataFrame(rows), content.get("origin"))


class Forecaster:
    """Answers each query with a frame or an InputError, exactly as if it had come alone."""

    def __init__(self, path: str) -> None:
        self.run = raypipe.Run(path)
        self.data = self.run.job.data

    def answer(self, queries: list[Query]) -> list[pd.DataFrame | InputError]:
        answers = {}
        for numbers in self.groups(queries):
            if len(numbers) > 1:
                answers |= self.answer_together({number: queries[number] for number in numbers})
        return [
            answers[number] if number in answers else self.answer_alone(query) for number, query in enumerate(queries)
        ]

    def groups(self, queries: list[Query]) -> list[list[int]]:
        """Number the queries that can share a call: they are of one kind, and have no series in common."""
        numbers_by_kind, series_by_kind = defaultdict(list), defaultdict(set)
        for number, query in enumerate(queries):
            kind = self.kind_of(query)
            if kind is None:
                continue
            series = set(self.series_of(query.frame))
            if series.isdisjoint(series_by_kind[kind]):
                numbers_by_kind[kind].append(number)
                series_by_kind[kind] |= series
        return list(numbers_by_kind.values())

    def kind_of(self, query: Query) -> tuple | None:
        """The origin and the calendar may follow from all rows of a call, so the queries must agree in their times."""
        data, frame = self.data, query.frame
        times = data.time_parts or [data.time]
        if data.layout != "long" or not data.group_ids or not {*data.group_ids, *times, data.target} <= set(frame):
            return None
        steps = frame[times].astype(str).assign(is_past=frame[data.target].notna())
        return query.origin, tuple(frame.dtypes.items()), frozenset(steps.itertuples(index=False))

    def answer_together(self, queries: dict[int, Query]) -> dict[int, pd.DataFrame]:
        """A query that is left out here is answered alone, which finds its own cause."""
        frame = pd.concat([query.frame for query in queries.values()], ignore_index=True)
        try:
            forecasts = self.run.forecast(frame, next(iter(queries.values())).origin, verbose=False)
        except InputError:
            return {}
        answers, forecast_series = {}, self.series_of(forecasts)
        for number, query in queries.items():
            series = set(self.series_of(query.frame))
            if series <= set(forecast_series):
                answers[number] = forecasts[forecast_series.isin(series)].reset_index(drop=True)
        return answers

    def answer_alone(self, query: Query) -> pd.DataFrame | InputError:
        try:
            return self.run.forecast(query.frame, query.origin)
        except InputError as error:
            return error

    def series_of(self, frame: pd.DataFrame) -> pd.Series:
        return pd.Series([repr(ids) for ids in frame[self.data.group_ids].itertuples(index=False, name=None)])


@serve.deployment(max_ongoing_requests=2 * MAX_BATCH)
class ForecastService:
    def __init__(self, path: str) -> None:
        self.forecaster = Forecaster(path)

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0.01)
    async def answer(self, queries: list[Query]) -> list[tuple[pd.DataFrame | InputError, int]]:
        answers = await asyncio.to_thread(self.forecaster.answer, queries)
        return [(answer, len(queries)) for answer in answers]

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            query = parse(await request.body())
        except InputError as error:
            return JSONResponse({"error": str(error)}, 400)
        answer, batch_size = await self.answer(query)
        if isinstance(answer, InputError):
            return JSONResponse({"error": str(answer)}, 422)
        rows = json.loads(answer.to_json(orient="records", date_format="iso", default_handler=str, double_precision=15))
        return JSONResponse({"rows": rows}, headers={"x-batch-size": str(batch_size)})


run = os.environ.get("RUN", "runs/retail")
app = ForecastService.bind(run if "://" in run else str(Path(run).absolute()))
