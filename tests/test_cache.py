import io
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from lesion_audit.base.cache import ArrayStore, DamagedCache, rebuilding

ARRAYS = {f"key {i}": np.full(i * 40 + 1, float(i)) for i in range(40)}


def cached(path):
    store = ArrayStore(path)
    store.write({key: ARRAYS[key] for key in store.missing(ARRAYS)})
    return list(store.read(ARRAYS))


@pytest.mark.parametrize("damage", ["cut", "noise", "zeros"])
def test_damage_anywhere_in_a_store_is_rebuilt(tmp_path, damage):
    cached(path := tmp_path / "a.sqlite")
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for start in [0, 100, 4000, 4096, 8192, *rng.integers(len(whole) - 200, size=30)]:
        patch = rng.bytes(200) if damage == "noise" else bytes(200)
        path.write_bytes(whole[:start] + (b"" if damage == "cut" else patch + whole[start + 200 :]))
        found = rebuilding(partial(cached, path))
        assert [each.tolist() for each in found] == [each.tolist() for each in ARRAYS.values()]


def test_arrays_that_a_caller_counts_on_are_not_lost_in_silence(tmp_path):
    cached(path := tmp_path / "a.sqlite")
    store = ArrayStore(path)
    assert store.missing(ARRAYS) == []
    path.write_text("garbage " * 100)
    with pytest.raises(DamagedCache):
        store.write({"more": np.ones(1)})
    assert store.missing(ARRAYS) == list(ARRAYS)


@pytest.mark.parametrize("trouble", ["locked", "full"])
def test_a_lock_or_a_full_disk_is_not_damage(tmp_path, monkeypatch, trouble):
    cached(path := tmp_path / "a.sqlite")
    connect = sqlite3.connect

    def cramped(file, timeout):
        database = connect(file, timeout=0)
        if trouble == "full":
            database.execute("PRAGMA max_page_count = 1")
        return database

    with closing(connect(path)) as other, monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        if trouble == "locked":
            other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError, match=trouble):
            ArrayStore(path).write({"more": np.ones(10_000)})
    assert ArrayStore(path).missing(ARRAYS) == []


def test_arrays_stored_without_a_checksum_still_open(tmp_path):
    cached(path := tmp_path / "a.sqlite")
    np.save(npy := io.BytesIO(), np.arange(3))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO arrays VALUES ('old', ?)", [npy.getvalue()])
    assert next(ArrayStore(path).read(["old"])).tolist() == [0, 1, 2]
