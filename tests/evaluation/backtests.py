from dataclasses import replace

from raypipe.evaluation.calibrate import calibration_of
from raypipe.evaluation.evaluate import evaluate
from raypipe.forecast.request import Request
from tests.helpers import run_here


def evaluate_here(run, folds=None, season=None, by=None, calibrate=False):
    request = Request.for_backtests(run, None, by=by)
    request = replace(request, calibration=calibration_of(run, run_here, run_here) if calibrate else None)
    return evaluate(request, run_here, run_here, folds, season, by)
