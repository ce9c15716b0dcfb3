"""The body of a request that brings events, checked and made into one message."""

import gzip
import io
import json
import zlib
from contextlib import suppress

import msgspec
import pyarrow as pa

from monitor.sources.envelopes import MAX_ENVELOPE_BYTES, MAX_EVENTS, Opener, items_of

ENCODINGS = ("identity", "gzip", "deflate", "zstd")
REFUSED = b"[{refused "
_BOM = b"\xef\xbb\xbf"
_LONGEST_REFUSAL = 1 << 20  # Bytes. That counts as about 4,000 events.
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class TooLarge(ValueError):
    pass


def unpacked(body: bytes, encoding: str) -> bytes:
    """Unpacks no more than the limit, however well the body was compressed."""
    most = MAX_ENVELOPE_BYTES + 1
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
        elif encoding == "zstd":
            # Arrow's reader, unlike zstandard's, says when a stream is cut short.
            body = pa.CompressedInputStream(pa.BufferReader(body), "zstd").read(most)
        elif encoding == "deflate":
            body = (inflater := zlib.decompressobj()).decompress(body, most)
            if not inflater.eof and len(body) < most:
                raise EOFError("it is cut short")
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not valid {encoding}: {error}") from None
    return _within_size(body)


def otlp_message(body: bytes) -> bytes | None:
    """None if it has no span or log record."""
    from monitor.sources.otlp.messages import parse  # Slow to import.

    body = body.removeprefix(_BOM)
    records = sum(len(group.spans) + len(group.logs) for group in parse(body))
    _check_count(records)
    if not records and body.strip() not in (b"", b"{}") and Opener().open(body) is None:
        raise ValueError("it has no resourceSpans or resourceLogs. Send flat events to /v1/events")
    return body if records else None


def events_message(body: bytes) -> bytes | None:
    """An array, from an array, an object or JSON Lines. None if it has no event.

    A broken line stays in it as null, so that it counts as unreadable and harms no other.

    >>> events_message(b'{"a": 1}\\n{"a":\\n')
    b'[{"a": 1},null]'
    """
    body = body.removeprefix(_BOM).strip()
    if not body:
        return None
    _check_count(body.count(b"\n") if not body.startswith(b"[") else 0)
    if (items := items_of(body)) is None:
        lines = [body] if _is_json(body) else filter(None, map(bytes.strip, body.split(b"\n")))
        items = [item for line in lines for item in _items_in(line)]
        if not any(item.startswith(b"{") for item in items):
            raise ValueError("it holds no JSON object. Send JSON Lines, or an array of objects")
    _check_count(len(items))
    return _within_size(b"[%b]" % b",".join(items)) if items else None


def refused_message(body: bytes, size: int) -> bytes:
    """Stands in the log for a request of `size` bytes, as an envelope that cannot be read.

    It keeps the start of the body, by which a contract's `where` can tell whose it was.
    """
    return (REFUSED + body[:_LONGEST_REFUSAL]).ljust(min(size, _LONGEST_REFUSAL))


def _items_in(line: bytes) -> list[bytes]:
    if line.startswith(b"[") and (items := items_of(line)) is not None:
        return items
    if _is_json(line):
        return [line]
    with suppress(ValueError, RecursionError):  # NaN, as loggers write it, becomes null.
        return [msgspec.json.encode(json.loads(line))]
    return [b"null"]


def _is_json(text: bytes) -> bool:
    try:
        return bool(_check_json(text))
    except (ValueError, RecursionError):
        return False


def _within_size(body: bytes) -> bytes:
    if len(body) > MAX_ENVELOPE_BYTES:
        raise TooLarge(f"a request's events take at most {MAX_ENVELOPE_BYTES >> 20} MiB unpacked")
    return body


def _check_count(events: int) -> None:
    if events > MAX_EVENTS:
        raise TooLarge(f"a request holds at most {MAX_EVENTS:,} events")
