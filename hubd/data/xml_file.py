"""Reads XML. A row is an element, and its attributes and children are its columns."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException, ElementTree

from hubd.data.chunks import Chunk
from hubd.data.parsed_values import chunk_of
from hubd.data.text_encoding import utf8_blocks
from hubd.data.typed_rows import AtLine
from hubd.errors import suggest

MAX_DEPTH = 20  # Inside a row
_SCHEMA_HINTS = "{http://www.w3.org/2001/XMLSchema-instance}"
_DECLARED_ENCODING = re.compile(
    rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-?(?:8|16))([\w.-]+)""", re.IGNORECASE
)


def xml_chunk(file: BinaryIO, columns: Mapping[str, str], encoding: str | None, path: str | None) -> Chunk:
    # Expat knows few encodings, so it is given text.
    text = b"".join(utf8_blocks(file, encoding or _declared_encoding(file))).decode()
    if not (document := text.lstrip()):
        raise ValueError("it is empty")
    try:
        root = ElementTree.fromstring(document)
    except DefusedXmlException:
        raise ValueError("it declares entities, which are refused") from None
    except ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(document))
        raise AtLine("BadFile", line, f"the XML is broken: {ErrorString(error.code)}", "line") from None
    del text, document
    if not len(root) and (words := (root.text or "").strip()):
        raise ValueError(f"it holds no rows, only the text {words[:60]!r}")
    rows = _at_path(root, path) if path else _only_rows(root)
    return chunk_of(list(map(_row, rows)), columns, text_is_typed=False)


def _declared_encoding(file: BinaryIO) -> str | None:
    data = file.read()
    file.seek(0)
    if not (declared := _DECLARED_ENCODING.match(data)):
        return None
    name = declared[1].decode()
    # An editor saves as UTF-8 and leaves the declaration. Other text is hardly ever valid UTF-8 by chance.
    if not data.isascii() and data.decode(errors="ignore").encode() == data:
        raise ValueError(f"it declares {name}, but looks like utf-8; set `encoding` to one of them")
    # Windows programs call their code page so, and their € would become a control character.
    return "cp1252" if name.lower() in ("iso-8859-1", "latin1") else name


def _name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _at_path(root: Element, path: str) -> list[Element]:
    """The first name is looked for at any depth, and the others each inside the one before."""
    steps = [step.rpartition(":")[2] for step in path.split("/" if "/" in path else ".") if step.strip(".")]
    found, candidates = [root], list(root.iter())
    for step in steps:
        if not candidates:
            return []  # What would hold the rows is there, and empty.
        found = [element for element in candidates if _name(element.tag) == step]
        if not found and (len(root) or len(steps) > 1):
            known = {_name(element.tag) for element in candidates}
            raise ValueError(f"`path` is '{path}', but there is no element '{step}'{suggest(step, known)}")
        candidates = [child for element in found for child in element]
    return found


def _only_rows(parent: Element) -> list[Element]:
    """Goes down through elements that hold nothing but records of one name."""
    while len(parent) == 1 and _holds_records(parent[0]) and not parent[0].attrib:
        parent = parent[0]
    if len({child.tag for child in parent}) > 1:
        names = ", ".join(list(dict.fromkeys(_name(child.tag) for child in parent))[:6])
        raise ValueError(f"<{_name(parent.tag)}> holds {names}; set `path` to the element that is a row")
    return list(parent)


def _holds_records(element: Element) -> bool:
    return len({child.tag for child in element}) <= 1 and all(len(child) or child.attrib for child in element)


def _row(element: Element, depth: int = 0) -> dict[str, Any]:
    """Nested names are joined by dots. An element that is repeated gives a list."""
    if depth > MAX_DEPTH:
        raise ValueError(f"a row is nested deeper than the limit of {MAX_DEPTH} levels")
    cells: defaultdict[str, list[Any]] = defaultdict(list)
    for key, value in element.attrib.items():
        if not key.startswith(_SCHEMA_HINTS):
            cells[_name(key)].append(value)
    if text := "".join([element.text or "", *(child.tail or "" for child in element)]).strip():
        cells["" if depth else _name(element.tag)].append(text)
    for child in element:
        is_leaf = not len(child) and not child.attrib
        inner = {"": (child.text or "").strip() or None} if is_leaf else _row(child, depth + 1) or {"": None}
        cells[_name(child.tag)].append(inner if inner.keys() != {""} else inner[""])
    row = {}
    for name, values in cells.items():
        if len(values) == 1 and isinstance(values[0], dict):
            row.update({f"{name}.{key}" if key else name: value for key, value in values[0].items()})
        else:
            row[name] = values[0] if len(values) == 1 else values
    return row
