import pytest

from raypipe import InputError
from raypipe.sources.file_search import find_files
from raypipe.sources.findings import Findings
from raypipe.storage.location import Location
from tests.sources.twins import assert_twins, panel, write

TREE = ["a/1.parquet", "a/b/2.parquet", "a/_SUCCESS", "a/.1.parquet.crc", "a/notes.txt", "c [x]/3.parquet", "c [x]/raw"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in TREE:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a"], ["1.parquet", "2.parquet"]),
        (["a/*.parquet"], ["1.parquet"]),
        (["**/*.parquet"], ["1.parquet", "2.parquet", "3.parquet"]),
        (["*/b"], ["2.parquet"]),
        (["c [x]"], ["3.parquet"]),
        (["c [x]/r*"], ["raw"]),
        (["a", "a/1.parquet", "./a/b/../1.parquet"], ["1.parquet", "2.parquet"]),
    ],
)
def test_paths_folders_and_globs_give_each_file_once(paths, names):
    assert [file.location.name for file in find_files(paths)] == names


def test_a_search_skips_the_runs():
    assert [file.location.name for file in find_files(["."], [Location.of("a")])] == ["3.parquet"]


def test_one_wrong_path_among_several_is_an_error():
    with pytest.raises(InputError, match=r"No data files at .*typo"):
        find_files(["a", "typo"])


def test_a_delta_table_is_not_read_as_loose_files(tmp_path):
    (tmp_path / "a/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        find_files(["a"])


def search(folder, names, pattern=""):
    """Returns the files found below a new folder of these, and the count of what was passed over."""
    write(folder / "new", {name: b"PAR1\0" if name.endswith("0") else b"" for name in names})
    files = find_files([f"new/{pattern}"], findings=(findings := Findings()))
    found = [str(file.location).partition("new/")[2] for file in files]
    return found, sum(finding.count for finding in findings.root.get("other_file", {}).values())


@pytest.mark.parametrize(
    ("data", "others"),
    [
        (["a.parquet"], ["a.csv", "a.feather", "a.xlsx"]),
        (["a.csv", "b.csv.gz"], ["a.csv.bz2", "a.feather", "a.xlsx"]),
        (["part-0"], ["a.csv.zst", "a.arrow", "a.xlsx"]),
        (["a.arrows", "b.feather"], ["a.csv.zst", "a.xlsx", "a.json"]),
        (["a.csv.bz2", "b.tsv.lz4"], ["a.xlsx"]),
        (["a.XLSX", "b.xlsm"], ["a.pdf"]),
        (["_id=1/a.parquet", "year=1/_id=2/a.parquet"], ["notes.xlsx"]),
        (["_id=1/a.feather"], []),
        (["a.csv"], ["_id=1/a.parquet", "_id=2/a.parquet"]),
    ],
)
def test_one_kind_of_file_is_the_data_and_the_others_are_counted(tmp_path, data, others):
    hidden = ["_SUCCESS", "_temporary/_id=3/a.parquet", "_cache/a.parquet", ".id=4/a.parquet", "_a=1.csv", "~$a.xlsx"]
    assert search(tmp_path, data + others + hidden) == (data, len(others))


@pytest.mark.parametrize("pattern", ["*/*.parquet", "_id=*", "**/*.parquet", "_id=1"])
def test_a_glob_enters_partitions_whose_key_begins_with_an_underscore(tmp_path, pattern):
    assert search(tmp_path, ["_id=1/a.parquet", "_old/a.parquet"], pattern) == (["_id=1/a.parquet"], 0)


def test_such_a_partition_gives_its_column(prepare):
    files = {f"_shop={shop}/p.parquet": rows.drop(columns="shop") for shop, rows in panel().groupby("shop")}
    roles = {"group_ids": ["_shop"], "static_categoricals": ["_shop"]}
    assert_twins(prepare(files, **roles), prepare(panel().rename(columns={"shop": "_shop"}), **roles))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["_a.parquet"], r"begin with \. or _ .* hides .*_a\.parquet"),
        (["_SUCCESS", "_temporary/0/a.csv"], r"hides .*_temporary/0/a\.csv"),
        (["_SUCCESS", "notes.txt", "~$a.xlsx"], r"holds no \*\.parquet"),
        (["_id=1/a.orc"], "a.orc was passed over, because it is an ORC file"),
    ],
)
def test_a_folder_without_data_says_what_it_holds(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        search(tmp_path, names)
