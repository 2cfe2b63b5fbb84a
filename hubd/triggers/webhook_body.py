"""What a webhook's bytes become as `trigger.body`."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from email import message_from_string
from typing import Any
from urllib.parse import parse_qsl

from hubd.values import jsonio

MAX_FIELDS = 1000
_CHARSET = re.compile(r"""charset=["']?([\w.:-]{1,40})""", re.I)
_DECLARED = re.compile(rb"""<\?xml[^>]{0,100}?encoding=["']([\w.:-]{1,40})""")
_LOOKS_LIKE_JSON = re.compile(r"\s*[{\[]")
_LOOKS_LIKE_XML = re.compile(r"\s*<")


def by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes several times gets a list."""
    lists: dict[str, list[Any]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


def read_body(raw: bytes, content_type: str) -> Any:
    """Raises ValueError if the body is not what its type says."""
    if not raw:
        return None
    media, _, options = content_type.partition(";")
    media = media.strip().lower()
    if media == "multipart/form-data":
        return by_name(_parts(raw, content_type))
    charset = _charset(raw, options)
    text = _text(raw, charset)
    if media.endswith(("/json", "+json")):
        return jsonio.loads(text, pausing=True)
    if isinstance(text, bytes):
        return raw
    # Many senders call JSON text, and `curl -d` calls anything a form.
    if _LOOKS_LIKE_JSON.match(text):
        try:
            return jsonio.loads(text, pausing=True)
        except ValueError:
            return text
    if media == "application/x-www-form-urlencoded" and "=" in text and not _LOOKS_LIKE_XML.match(text):
        return by_name(parse_qsl(text, True, encoding=charset, errors="strict", max_num_fields=MAX_FIELDS))
    return text


def _text(raw: bytes, charset: str) -> str | bytes:
    try:
        return raw.decode(charset)
    except (ValueError, LookupError):
        return raw


def _charset(raw: bytes, options: str) -> str:
    if raw.startswith(BOM_UTF8):
        return "utf-8-sig"
    if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return "utf-16"
    if options and (named := _CHARSET.search(options)):
        # These two are codecs of Python's, but no charsets, and take quadratic time.
        return "utf-8" if re.search("puny|idna", named[1], re.I) else named[1]
    declared = _DECLARED.match(raw)
    return _charset(b"", f"charset={declared[1].decode()}") if declared else "utf-8"


def _parts(raw: bytes, content_type: str) -> Iterable[tuple[str, Any]]:
    boundary = message_from_string(f"Content-Type: {content_type}").get_boundary("").encode(errors="replace")
    pieces = (b"\r\n" + raw).split(b"\r\n--" + boundary, MAX_FIELDS + 2)
    if len(pieces) > MAX_FIELDS + 2:
        raise ValueError(f"the form has more than {MAX_FIELDS:,} fields")
    if not boundary or not pieces[-1].startswith(b"--") or len(pieces) < 2:
        raise ValueError("the form is cut short, or lacks its boundary")
    for piece in pieces[1:-1]:
        head, gap, content = piece.partition(b"\r\n\r\n")
        # The standard parser gets only the headers, as it would go through a large file line by line.
        part = message_from_string(head[:1024].lstrip().decode(errors="replace"))
        name = part.get_param("name", header="content-disposition")
        if not gap or not isinstance(name, str):
            raise ValueError("a field of the form has no name")
        if (filename := part.get_filename()) is None:
            yield name, _text(content, _charset(content, part.get("content-type", "")))
        else:
            yield name, {"filename": filename, "type": part.get_content_type(), "content": content}
