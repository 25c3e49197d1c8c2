"""A feature whose name looks like a formula is guarded in feature_importances.csv, and shown as it is in the report."""

from types import SimpleNamespace

import numpy as np
import xgboost

from raypipe.models.xgboost import booster
from raypipe.reporting.table import table_content
from raypipe.storage.location import Location
from raypipe.storage.run_folder import IMPORTANCES, RunFolder


def test_a_name_is_guarded_in_the_file_and_not_in_the_report(tmp_path, monkeypatch):
    features = np.column_stack([np.zeros(20), np.arange(20)])
    trained = xgboost.train({"nthread": 1}, xgboost.DMatrix(features, features[:, 1]), 1)
    monkeypatch.setattr(booster, "_load_booster", lambda saved: trained)
    content = booster.export_importances(SimpleNamespace(features=["Größe", "=1+1"]))
    assert content.decode("utf-8-sig").splitlines()[1].startswith("'=1+1,")
    (tmp_path / IMPORTANCES).write_bytes(content)
    shown = table_content(RunFolder(Location.of(tmp_path)), SimpleNamespace(targets={}, all_scores=[]))["importances"]
    assert shown == {"Features": [("=1+1", 1), ("Größe", 0)]}
