"""The dictionary that networkx writes after each edge, as in `0 1 {'weight': 4}`. It is parsed, and never evaluated."""

import ast
import re
import warnings
from functools import lru_cache
from itertools import islice

from optimizer._files.text import Text

_ATTRIBUTES = re.compile(rb"(?<=[ \t,;|])\{(?:['\"][^\r\n]*)?\}(?=[ \t]*(?:[\r\n]|\Z))")
_WEIGHT_ALONE = re.compile(rb"\{'weight': ([-+.\de]+)\}")
_NUMPY_SCALAR = re.compile(r"np\.(u?int|float|complex)\d+")
_LONGEST = 1 << 16  # bytes of one edge's attributes


def keep_weights(text: Text, edge_list: bool) -> bool:
    """If the edges have attributes, each one's weight takes their place. As in networkx, it is 1 by default."""
    # The first line may be a header. In a table, double quotes mark JSON, which is a name like any other.
    found = [_ATTRIBUTES.search(line.text.encode()) for line in islice(text.lines(), 2)]
    if not any([match and (edge_list or not match[0].startswith(b'{"')) for match in found]):
        return False
    data, wanted = bytes(text.data), text.source.options.values is not False

    def weight(match: re.Match[bytes]) -> bytes:
        if alone := _WEIGHT_ALONE.fullmatch(match[0]):
            return alone[1]
        if (found := _weight_in(match[0]) if wanted else b"1") is not None:
            return found
        line = data[: match.end()].splitlines()
        if line[-1].lstrip().startswith((b"#", b"%")):
            return match[0]
        cause = "expected a dictionary whose weight is a number; to ignore it, set the option values to false"
        raise text.source.error(cause, len(line))

    text.data = _ATTRIBUTES.sub(weight, data)
    return True


@lru_cache(maxsize=64)
def _weight_in(attributes: bytes) -> bytes | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of an odd escape in a string
            tree = ast.parse(attributes[:_LONGEST], mode="eval").body
        pairs = zip(tree.keys, tree.values, strict=True)  # type: ignore[attr-defined]
        weights = [value for key, value in pairs if getattr(key, "value", None) == "weight"]
        if not weights:
            return b"1"
        # NumPy's scalars are written as `np.float64(4.0)`.
        spelled = ast.unparse(weights[0].args[0] if isinstance(weights[0], ast.Call) else weights[0])
        is_numpy = not isinstance(weights[0], ast.Call) or _NUMPY_SCALAR.fullmatch(ast.unparse(weights[0].func))
        complex(spelled)
    except (SyntaxError, ValueError, AttributeError, IndexError, RecursionError, MemoryError):
        return None
    return spelled.encode() if is_numpy else None
