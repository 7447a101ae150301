from pathlib import Path

import pytest

from optimizer import EinplanError
from optimizer._bench.config import read_config
from optimizer._bench.peers import PEERS
from optimizer._bench.suites import SUITES
from tests.arrays import DATA, needs_data

FOLDER = Path(__file__).parents[2] / "bench_configs"
SHIPPED = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
CASE = '[[case]]\nname = "a"\neinsum = "i->"\noperands = ["X"]\n'


@SHIPPED
def test_a_shipped_config_names_only_what_exists(path):
    config = read_config(path)
    assert config.script.is_file() if config.script else config.suite in SUITES
    for case in config.case:
        assert case.program or {*(case.peers or ()), *case.peer_targets} <= PEERS.keys()
        assert config.named(case.name) == [case]


@needs_data
@SHIPPED
def test_a_shipped_config_finds_its_data(path):
    config = read_config(path)
    sources = [*config.tensors.values(), *(case.patterns or case.network or case.model for case in config.case)]
    assert [source.data for source in sources if source and source.data and not (DATA / source.data).is_file()] == []


def test_a_whole_name_or_group_comes_before_a_part_of_a_name():
    config = read_config(FOLDER / "workloads.toml")
    assert [case.name for case in config.named("dense")] == ["ladder", "ring", "ttm"]
    assert [case.name for case in config.named("yeast")] == ["yeast-dense-4", "yeast-sparse-8"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title = ", "not valid TOML"),
        ("", "has no [[case]]"),
        ("version = 2", "version"),
        ('compare = ["other.toml"]', "go together"),
        (CASE, "names the tensor 'X'"),
        ("tensors.X = {}\n" + CASE * 2, "two cases named 'a'"),
        ("tensors.X = { densty = 0.1 }\n" + CASE, "tensors.X.densty"),
        ('include = ["absent.toml"]', "absent.toml"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(EinplanError) as caught:
        read_config(tmp_path / "c.toml")
    assert message in str(caught.value)
