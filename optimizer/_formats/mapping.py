"""Operands that are mapped from files."""

import mmap
from typing import Any

import numpy as np

from optimizer._formats.storage import Storage


def read_only_mapping(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) and memoryview(array).readonly else None


def is_mapped(storage: Storage) -> bool:
    indices = [array for level in storage.tree if level is not None for array in (level.pos, level.crd)]
    return any(read_only_mapping(array) is not None for array in (storage.values, *indices))


def release_pages(storage: Storage) -> None:
    """Pages that have been read count as resident until they are given back. The system's cache keeps them."""
    for array in (storage.values, *(level.crd for level in storage.tree if level is not None)):
        if (mapping := read_only_mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
