"""Named axes and operands over HTTP."""

import io
import tarfile

import numpy as np
import pytest

import optimizer
from tests.service.running import refused

BILL = "t[u] = sum[i] P[i] * O[u,i]"


@pytest.fixture(autouse=True)
def tables(server):
    server.upload("orders", "user,item,count\nann,tea,2\nbob,jam,1\nbob,tea,1\n")
    server.upload("prices", "item,value\ntea,3.5\nwine,100\n")


def test_tables_meet_by_name_on_every_route(server):
    body = {"einsum": BILL, "tensors": {"O": "orders", "P": "prices"}}
    plan = server.post("/v1/plan", json=body).json()
    assert [each["operand"] for each in plan["relabellings"]] == [0, 1]
    results = [
        server.result("ui,i->u", "orders", "prices"),
        server.post("/v1/run", json=body).json()["result"],
        server.post("/v1/run", json={"plan": plan, "tensors": body["tensors"]}).json()["result"],
        server.post("/v1/compare", json=body).json()["result"],
        server.ended(server.submit(body))["result"],
    ]
    assert [(result["value"], result["labels"]) for result in results] == [([7, 3.5], [["ann", "bob"]])] * 5
    assert "the operands are P, O" in refused(server.post("/v1/run", json=body | {"tensors": {"O": "orders"}}), 422)


def test_one_tensor_stands_for_every_operand(server):
    server.upload("ring", "a b\nb c\nc a\n", format="edges", simple_graph=True)
    assert server.post("/v1/run", json={"einsum": "ij,jk,ki->", "tensors": "ring"}).json()["result"]["value"] == 6
    assert "--max-operands" in refused(
        server.post("/v1/plan", json={"einsum": "ij," * 2000 + "ij", "tensors": "ring"}), 422
    )


def test_a_saved_result_keeps_its_names(server):
    server.result("ui,i->u", "orders", "prices", save_as="bill")
    assert server.get("/v1/tensors/bill/data?format=csv&labels=true").text == "i0 (names),value\nann,7.0\nbob,3.5\n"
    assert server.get("/v1/tensors/bill/data?format=csv").text == "i0,value\n0,7.0\n1,3.5\n"
    assert server.get("/v1/tensors/bill/labels").json() == {"labels": [["ann", "bob"]]}
    assert "cannot hold names" in refused(server.get("/v1/tensors/bill/data?format=npz&labels=true"), 422)
    server.upload("shares", "user,value\nbob,2\ncy,9\n")
    assert server.result("u,u->", "bill", "shares")["value"] == 7


def test_names_meet_axes_without_any_by_the_rule_for_files(server):
    server.store("two", np.array([10, 1]))
    server.store("three", np.ones(3))
    server.upload("ids", "item,value\n0,1.5\n1,2.5\n")
    assert server.result("ui,i->u", "orders", "two")["value"] == [2, 11]
    assert server.result("i,j->ij", "prices", "two")["labels"] == [["tea", "wine"], None]
    assert "2 names" in refused(server.run("ui,i->u", "orders", "three"), 422)
    assert "integer ids" in refused(server.run("ui,i->u", "orders", "ids"), 422)
    assert server.result("i,i->", "ids", "three")["value"] == 4


def test_an_uploads_columns_can_be_picked(server):
    server.upload("picked", "when,what,n,who\n1,tea,2,ann\n", columns="who,what,n")
    assert server.result("ui,i->u", "picked", "prices")["value"] == [7]


def test_cost_follows_the_entries_and_not_the_largest_id(server):
    server.upload("far", "0 130000000\n130000000 5\n", format="edges")
    result = server.result("ij,jk->ik", "far", "far", save_as="farther", memory_limit_bytes=10**6)
    assert result["entries"] == {"coords": [[0], [5]], "values": [1]}
    sizes = {tensor["name"]: tensor["bytes"] for tensor in server.get("/v1/tensors").json()["tensors"]}
    assert max(sizes["far"], sizes["farther"], len(server.get("/v1/tensors/far/data").content)) < 10_000
    assert np.sum(server.get("/v1/tensors/far/preview").json()["pattern"]) == 2


def test_a_preview_has_names_and_a_pattern(server):
    preview = server.get("/v1/tensors/orders/preview?rows=2&order=largest").json()
    assert preview["rows"] == [{"at": ["ann", "tea"], "value": 2}, {"at": ["bob", "jam"], "value": 1}]
    assert preview["pattern"] == [[0, 1], [1, 1]]
    server.store("scalar", np.array(np.nan))
    assert server.get("/v1/tensors/scalar/preview?order=largest").json()["rows"] == [{"at": [], "value": "NaN"}]


@pytest.mark.slow
def test_a_backup_holds_the_names(server, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(server.get("/v1/backup").content)) as archive:
        archive.extractall(tmp_path / "data", filter="data")
    with type(server)(tmp_path) as restored:
        assert restored.result("ui,i->u", "orders", "prices")["labels"] == [["ann", "bob"]]
        assert restored.get("/v1/tensors").json() == server.get("/v1/tensors").json()
        (tmp_path / "a.csv").write_bytes(restored.get("/v1/tensors/orders/data?labels=true").content)
    assert optimizer.load(tmp_path / "a.csv", labels=True).labels == (["ann", "bob"], ["jam", "tea"])


def test_tables_with_no_name_in_common_bring_a_warning(server):
    server.upload("shouted", "item,value\nTEA,1\nJAM,2\n")
    (warning,) = server.run("ui,i->u", "orders", "shouted").json()["warnings"]
    assert "no name in common on index 'i'" in warning and "'JAM'" in warning
    assert "warnings" not in server.run("ui,i->u", "orders", "prices").json()


@pytest.mark.parametrize("einsum", ["ij->i", "d[i] = sum[j] A[i,j]", "ij,jk->i"])
def test_a_vector_costs_its_entries_and_not_its_largest_id(server, einsum):
    server.upload("far", "0 130000000\n130000000 0\n", format="edges")
    answer = server.post("/v1/run", json={"einsum": einsum, "tensors": "far", "save_as": "degrees"}).json()
    assert answer["result"]["entries"] == {"coords": [[0, 130000000]], "values": [1, 1]}
    assert {each["name"]: each["bytes"] for each in server.get("/v1/tensors").json()["tensors"]}["degrees"] < 10_000
