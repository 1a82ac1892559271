"""Text files as editors really save them."""

import codecs

from enginesweep.core.errors import BadInput

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def _encoding(content: bytes) -> tuple[bytes, str]:
    return next(((m, name) for m, name in _MARKS if content.startswith(m)), (b"", "utf-8"))


def decode(content: bytes, file_name: object) -> str:
    """Reads UTF-8, or UTF-16 with a byte-order mark. Line ends stay as they are."""
    mark, encoding = _encoding(content)
    try:
        text = content.removeprefix(mark).decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{file_name}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise BadInput(f"{file_name}:{line}: this is not UTF-8 text (a NUL). Save it as UTF-8.")
    return text


def decode_leniently(content: bytes) -> str:
    """For showing a file, whatever is in it."""
    mark, encoding = _encoding(content)
    return content.removeprefix(mark).decode(encoding, errors="replace")


def encode_like(text: str, original: bytes) -> bytes:
    """The way back: the same encoding and byte-order mark as the original had."""
    mark, encoding = _encoding(original)
    return mark + text.encode(encoding)


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
