"""The errors einplan raises. Each is also the builtin that NumPy or Python raises for the same fault."""

from collections.abc import Collection
from typing import Any


class EinplanError(Exception):
    """The base of every error that einplan raises on purpose."""


class SubscriptError(EinplanError, ValueError):
    """The subscripts cannot be parsed, or do not fit the operands' orders."""


class ShapeError(EinplanError, ValueError):
    """Two axes that must agree in size do not."""


class IndexingError(ShapeError, IndexError):
    """An index does not fit an array's axes."""


class OptionError(EinplanError, ValueError):
    """An option has a value that it does not take."""


class OperandError(EinplanError, ValueError):
    """An operand's contents are inconsistent, or outside the operation's domain."""


class DTypeError(EinplanError, TypeError):
    """An operand's type is unsupported, or cannot be cast as asked."""


class StatisticsError(EinplanError, ValueError):
    """Statistics are malformed or contradict each other."""


class PlanError(EinplanError, ValueError):
    """A plan is malformed, or does not compute its query."""


class FileFormatError(EinplanError, ValueError):
    """A file's contents are damaged or ambiguous."""


class FileAccessError(EinplanError, OSError):
    """A file cannot be opened, read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file does not exist."""


class MemoryLimitError(MemoryError, EinplanError):
    """The work needs more memory than it may take. With its bases the other way round, Dask cannot unpickle it."""


class ClusterError(EinplanError, ConnectionError):
    """A Dask cluster cannot be reached, or has lost data that cannot be made again."""


def choice(name: str, value: Any, allowed: Collection[str]) -> Any:
    """The value of an option, if it is one of those allowed."""
    if not isinstance(value, str) or value not in allowed:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value
