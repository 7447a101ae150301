"""What start-up, the migration and `einplan check` do to a data folder, which is never to lose a tensor."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from server import _arrays, _catalog
from server._check import check
from tests.service.running import Server, command, eventually, refused

SAMPLES = Path(__file__).parent


def checked(folder, rebuild=False):
    lines = []
    return check(folder, rebuild, lines.append), "\n".join(lines)


def contents(folder):
    with closing(_catalog.connect(folder)) as db:
        _catalog.upgrade(db, folder)
        tensors = {stored.name: _arrays.read(stored).array for stored in _catalog.tensors_in(db, folder)}
        return {name: array.sum() for name, array in tensors.items()}, db.execute(
            "SELECT count(*) FROM briefs"
        ).fetchone()


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES / "data-v2", tmp_path / "data")


def test_a_version_1_folder_opens_whole_and_a_later_one_is_refused(tmp_path):
    shutil.copytree(SAMPLES / "data-v1", tmp_path / "data")
    assert checked(tmp_path / "data")[0]
    with Server(tmp_path) as server:
        assert server.result("ij,j->i", "matrix", "vector") | {"dtype": 0} == {
            "shape": [2],
            "dtype": 0,
            "nnz": 2,
            "value": [4, 3],
            "labels": [None],
        }
        assert server.result("ijk->", "cube")["value"] == 12
        assert all(tensor["stored_at"] for tensor in server.get("/v1/tensors").json()["tensors"])
    with closing(sqlite3.connect(tmp_path / "data" / "catalog.sqlite")) as catalog:
        catalog.execute("PRAGMA user_version = 3")
    assert "format version 3" in subprocess.run(command(tmp_path), capture_output=True, text=True, timeout=120).stderr


def test_a_version_2_folder_opens_whole(folder):
    with Server(folder.parent) as server:
        result = server.result("ui,i->u", "orders", "prices")
        assert (result["value"], result["labels"]) == ([7, 3.5], [["ann", "bob"]])
        (job,) = server.get("/v1/jobs").json()["jobs"]
        assert server.get(f"/v1/jobs/{job['id']}").json()["result"]["name"] == "bill"
        assert server.result("ij,jk->", "far", "far")["value"] == 1


def test_the_migration_survives_a_kill_at_every_point(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.service.killed_upgrades", SAMPLES / "data-v1", tmp_path],
        cwd=SAMPLES.parents[1],
        timeout=120,
    )
    assert done.returncode == 0
    expected = contents(shutil.copytree(SAMPLES / "data-v1", tmp_path / "whole"))
    stopped = list(tmp_path.glob("killed-*"))
    assert len(stopped) > 30 and len(expected[0]) == 3
    for each in stopped:
        assert contents(each) == expected and checked(each)[0]


@pytest.mark.parametrize("catalog", [None, b"", b"not a database" * 100])
@pytest.mark.sampled
def test_a_lost_catalog_stops_the_server_and_is_rebuilt(folder, catalog):
    before, tensors = set(folder.glob("arrays/*/*")), contents(folder)[0]
    (folder / "catalog.sqlite").unlink()
    if catalog is not None:
        (folder / "catalog.sqlite").write_bytes(catalog)
    ended = subprocess.run(command(folder.parent), capture_output=True, text=True, timeout=120)
    assert (ended.returncode, "einplan check --rebuild" in ended.stderr) == (2, True)
    assert not checked(folder)[0] and set(folder.glob("arrays/*/*")) == before
    rebuilt = subprocess.run([sys.executable, "-m", "optimizer._cli", "check", "--rebuild", folder], timeout=120)
    assert rebuilt.returncode == 0 and contents(folder)[0] == tensors


def test_a_version_1_folder_without_its_catalog_gives_up_its_tensors(tmp_path):
    folder = shutil.copytree(SAMPLES / "data-v1", tmp_path / "data")
    (folder / "catalog.sqlite").unlink()
    assert checked(folder, rebuild=True)[0]
    assert [name.partition("-")[0] for name in contents(folder)[0]] == ["recovered"] * 3


@pytest.mark.slow
def test_an_older_catalog_costs_no_tensor(folder):
    older = (folder / "catalog.sqlite").read_bytes()
    with Server(folder.parent) as server:
        server.store("later", np.arange(3))
        server.store("prices", np.arange(5))
        eventually(lambda: len(server.folders()) == len(server.get("/v1/tensors").json()["tensors"]))
        kept = server.folders()
    (folder / "catalog.sqlite").write_bytes(older)
    with Server(folder.parent) as server:
        assert "einplan check --rebuild" in server.log.read_text() and server.folders() == kept
        assert "'prices'" in refused(server.get("/v1/tensors/prices/data"), 500)
    assert checked(folder, rebuild=True)[0]
    assert {"later": 3, "prices": 10}.items() <= contents(folder)[0].items()


def test_a_write_that_was_cut_short_is_finished_or_removed(folder):
    tensors, entered = contents(folder)[0], next(folder.glob("arrays/*"))
    entered.rename(entered.with_name(f"draft-{entered.name}"))
    (folder / "arrays" / f"draft-{'0' * 32}").mkdir()
    assert checked(folder)[0]
    with Server(folder.parent) as server:
        assert len(server.folders()) == len(tensors) and entered in server.folders()


def test_damage_is_found_and_named(folder):
    with Server(folder.parent) as server:
        tags = {tensor["name"]: tensor["etag"].strip('"') for tensor in server.get("/v1/tensors").json()["tensors"]}
        (folder / "arrays" / tags["orders"] / "indptr.npy").unlink()
        (folder / "arrays" / tags["far"] / "statistics.json").unlink()
        for answer in (
            server.run("ij->", "orders"),
            server.get("/v1/tensors/orders/data"),
            server.get("/v1/tensors/far"),
        ):
            assert "is damaged" in refused(answer, 500) and str(folder) not in answer.text
        assert "'far'" in refused(server.post("/v1/plan", json={"einsum": "ij->", "tensors": ["far"]}), 500)
    values = folder / "arrays" / tags["prices"] / "values.npy"
    values.write_bytes(values.read_bytes()[:-1] + b"\1")
    well, report = checked(folder)
    assert not well and all(f"'{name}' is damaged" in report for name in ("orders", "far", "prices"))


@pytest.mark.parametrize(
    ("version", "table"), [(1, "jobs"), (2, "tensors"), (2, "jobs"), (2, "briefs"), (2, "discarded"), (2, None)]
)
def test_a_catalog_that_is_damaged_in_one_place_is_found_and_rebuilt(tmp_path, version, table):
    whole, folder = (shutil.copytree(SAMPLES / f"data-v{version}", tmp_path / name) for name in ("whole", "data"))
    tensors, path = contents(whole)[0], folder / "catalog.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        pages = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchall()
        if table is None:
            db.execute("UPDATE tensors SET summary = '{'")
    with path.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)
    well, report = checked(folder)
    assert not well and "einplan check --rebuild" in report
    assert checked(folder, rebuild=True)[0] and contents(folder)[0] == tensors
