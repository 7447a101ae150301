"""Looking many coordinates up in a level at once."""

import numpy as np

from optimizer._formats.fibres import Array, Level

# A table may have so many slots for each coordinate that it holds or is asked for, and this many in any case.
_SLOTS_PER_COORDINATE = 16
_FREE_SLOTS = 1 << 13
# Fewer coordinates than this are quicker to search for than to sieve.
_WORTH_SIEVING = 1 << 11


class Lookup:
    """A binary search costs some 50 ns and a table 2. So a vector gets a table of its positions, and a level of many
    fibres a sieve, which turns away most of the coordinates that are not there.
    """

    def __init__(self, level: Level, has_room: bool) -> None:
        self._level = level
        self._has_room = has_room
        self._table: Array | None = None

    def find(self, parents: Array, coordinates: Array) -> tuple[Array, Array]:
        """Which of the coordinates are in their parents' fibres, and at what positions."""
        level, asked = self._level, len(coordinates)
        affordable = _FREE_SLOTS + _SLOTS_PER_COORDINATE * asked if self._has_room else 0
        if len(level.pos) == 2 and (self._table is not None or level.size <= affordable):
            positions = self._positions().take(coordinates)
        elif len(level.pos) > 2 and asked > max(_WORTH_SIEVING, len(level.crd) / 16) and self._has_room:
            sieve = self._sieve()
            passed = sieve.take(self._slots(parents, coordinates, len(sieve))).nonzero()[0]
            positions = level.locate(parents.take(passed), coordinates.take(passed))
            found = (positions >= 0).nonzero()[0]
            return passed.take(found), positions.take(found)
        else:
            positions = level.locate(parents, coordinates)
        found = (positions >= 0).nonzero()[0]
        return found, positions.take(found)

    def _positions(self) -> Array:
        if self._table is None:
            table = np.full(self._level.size, -1)
            table[self._level.crd] = np.arange(len(self._level.crd))
            self._table = table
        return self._table

    def _sieve(self) -> Array:
        if self._table is None:
            level = self._level
            sieve = np.zeros(1 << (_SLOTS_PER_COORDINATE * len(level.crd) // 2).bit_length(), bool)
            sieve[self._slots(level.parents(), level.crd, len(sieve))] = True
            self._table = sieve
        return self._table

    @staticmethod
    def _slots(parents: Array, coordinates: Array, count: int) -> Array:
        slots = np.multiply(parents, 0x9E3779B1, dtype=np.int64)  # Knuth's multiplier spreads the fibres evenly
        slots += coordinates
        slots &= count - 1
        return slots
