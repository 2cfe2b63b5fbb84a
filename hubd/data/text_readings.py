"""What the readers of numbers and times share. A reading is a column that is null where it failed."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Column = Any
Reader = Callable[[Column], Column]

SAMPLE_ROWS = 200


def where(mask: Column, values: Column) -> Column:
    """The values, null wherever the mask is not true."""
    return values if every(mask) else pc.if_else(mask, values, None)


def trimmed(texts: Column) -> Column:
    """Null where nothing is left."""
    texts = pc.utf8_trim_whitespace(texts)
    return where(pc.not_equal(texts, ""), texts)


def every(mask: Column) -> bool:
    """Whether no value of the mask is false."""
    return bool(pc.all(mask, min_count=0).as_py())


def some_match(texts: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def may_hold(texts: Column, characters: str) -> str:
    """Those of the characters that are among the column's raw bytes, which are far quicker to search."""
    raw = b"".join(chunk.buffers()[2] or b"" for chunk in getattr(texts, "chunks", [texts]))
    return "".join(character for character in characters if character.encode() in raw)


def some_hold(texts: Column, characters: str) -> bool:
    """Whether some text has one of these."""
    # The raw bytes may be those of a null, or lie outside a slice.
    found = may_hold(texts, characters)
    return bool(found) and any(some_match(part, f"[{found}]") for part in (texts[:SAMPLE_ROWS], texts))


def map_distinct(texts: Column, parse: Callable[[str], Any], type: pa.DataType) -> Column:
    """Call Python once for each different text, which suits values that repeat, such as days."""
    distinct = pc.unique(texts).drop_null()
    parsed = pa.array([parse(text) for text in distinct.to_pylist()], type)
    return pc.take(parsed, pc.index_in(texts, distinct))


def best_readings(texts: Column, readers: Mapping[str, Reader]) -> dict[str, Column]:
    """The readings that fail least often. Those that the first rows rule out are not finished."""
    sample = texts[:SAMPLE_ROWS]
    early = {name: read(sample).null_count - sample.null_count for name, read in readers.items()}
    readings: dict[str, Column] = {}
    fewest = len(texts)
    for name in sorted(readers, key=early.__getitem__):
        if early[name] <= fewest:
            readings[name] = readers[name](texts)
            fewest = min(fewest, readings[name].null_count - texts.null_count)
    return {name: found for name, found in readings.items() if found.null_count - texts.null_count == fewest}
