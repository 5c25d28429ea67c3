import dask
import pytest

import gum_dask as gd
from gum_dask.io.folder import Folder
from tests.io.test_growing import kill_while_writing, night, write


@pytest.mark.parametrize(
    "trial", [pytest.param(at, marks=pytest.mark.slow if at else pytest.mark.trust) for at in range(20)]
)
def test_a_store_is_whole_after_its_growth_is_killed(bucket, tmp_path, trial):
    """An object store never replaces a result, so each night's store has a folder of its own."""
    old, new = f"{bucket}/old", f"{bucket}/new"
    gd.ingest(night(0), old, duplicates="sum")
    write(night(1, n=100_000), file := tmp_path / "1.parquet")

    def has_started_writing():
        (folder := Folder.at(new)).fs.invalidate_cache()
        return any(not name.startswith("_") for name in folder.names())

    kill_while_writing(["ingest", old, file, "--out", new], has_started_writing, trial * 0.01)
    assert sum(len(each.times) for each in gd.read_matrix(old).events.blocks.compute()) == 300
    with dask.config.set({"gum-dask.lease": "1s"}):
        assert gd.ingest([old, file], new).events.extent.n_events == 100_300
