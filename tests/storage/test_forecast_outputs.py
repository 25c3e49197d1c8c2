"""One file, and a Delta table, on object storage."""

import pytest

from raypipe import InputError
from raypipe.forecast.outputs.destination import read_forecasts
from raypipe.storage.delta_access import delta_arguments
from raypipe.storage.location import Location
from tests.business import series_at
from tests.forecast.test_outputs import DAYS, run_on, write


def test_a_streamed_file_appears_only_if_it_is_complete(bucket):
    file = bucket / "f.csv"
    with file.replacing() as stream:
        stream.write(b"earlier")
    with pytest.raises(ZeroDivisionError), file.replacing() as stream:
        stream.write(b"half")
        stream.flush()
        raise ZeroDivisionError
    assert file.read() == b"earlier"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["f.csv", "f.parquet", "f.delta"])
def test_forecasts_are_written_to_s3_and_repeated(start_emulator, quick_leases, tmp_path, name):
    run, bucket = run_on(tmp_path, series_at(DAYS)), start_emulator("s3").new_bucket()
    first = read_forecasts(write(run, (bucket / name).uri))
    assert len(first) == 4 and read_forecasts(write(run, (bucket / name).uri)) == first
    assert [file.name for file in bucket.children()] == [name]


def test_an_option_that_deltalake_would_not_get_is_refused():
    with pytest.raises(InputError, match=r"'sig'.*environment variables"):
        delta_arguments(Location.of("abfss://container@account.dfs.core.windows.net/table?sig=hidden"))
