"""A table that is stored as a folder of Parquet files, with keys in the names of its subfolders as Hive has them."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from optimizer._files.extras import imported
from optimizer._files.source import Source

Keys = dict[str, Any]
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TEXT_TYPES = ("unicode", "object")  # as pandas records them
# Such a table keeps the files that its log has replaced.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def parts_in(source: Source) -> dict[Path, Keys]:
    """Each file in order, with the keys that its subfolders give it, as `year=2024` does."""
    for log, kind in _LOGS.items():
        if (source.path / log).exists():
            raise source.error(f"this is a {kind} table, some of whose files may be outdated; export it to Parquet")
    folder = source.path.absolute()
    found = imported("pyarrow.dataset", "parquet").dataset(str(folder), format="parquet")
    if not found.files:
        raise source.error("the folder has no Parquet file; names that start with _ or . are left out")
    # Arrow's own reading would take the keys 7 and 007 for one number.
    parts = {path: _keys_in(path.relative_to(folder)) for path in sorted(map(Path, found.files), key=_counting_order)}
    columns = (found.schema.pandas_metadata or {}).get("columns", [])
    texts = {column["name"] for column in columns if column["pandas_type"] in _TEXT_TYPES}
    for name in {name for keys in parts.values() for name in keys} - texts:
        if all([_WHOLE_NUMBER.fullmatch(keys.get(name) or "") for keys in parts.values()]):
            parts = {path: keys | {name: int(keys[name])} for path, keys in parts.items()}
    return parts


def _keys_in(path: Path) -> Keys:
    pairs = [name.split("=", 1) for name in path.parts[:-1] if "=" in name]
    return {unquote(name): None if key == _NULL_KEY else unquote(key) for name, key in pairs}


def _counting_order(path: Path) -> list[Any]:
    """`part.2` comes before `part.10`."""
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", str(path)))]
