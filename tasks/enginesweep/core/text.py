"""Text files as editors really save them: UTF-8, or UTF-16 with a byte-order mark."""

import math
import re

from charset_normalizer import from_bytes

from enginesweep.core import wrong_files
from enginesweep.core.errors import BadInput

_MARK = "\N{BYTE ORDER MARK}"


def encoding_of(content: bytes) -> str | None:
    """Returns the content's codec, or None if it is in neither encoding."""
    # With no threshold, since a config need not look like prose. With no code page among the
    # choices, since the library takes some valid UTF-8 for one.
    found = from_bytes(content, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    if found is not None and found.encoding == "utf_16":  # That codec would lose the byte order.
        return "utf_16_be" if content[0] == 0xFE else "utf_16_le"
    return None if found is None else found.encoding


def decode_leniently(content: bytes) -> str:
    """Returns text for showing a file, whatever is in it."""
    return content.decode(encoding_of(content) or "utf_8", "replace").removeprefix(_MARK)


def decode(content: bytes, file_name: object) -> str:
    """Returns the text with its line ends as they are, or raises BadInput that names the line."""
    wrong_files.refuse_packed(content, file_name)
    text = content.decode((encoding := encoding_of(content)) or "utf_8", "replace")
    if bad := re.search("\0" if encoding else "[\0\N{REPLACEMENT CHARACTER}]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise BadInput(f"{file_name}:{line}: this is not UTF-8 text. Save it as UTF-8.")
    wrong_files.refuse_failed_download(text, file_name)
    return text.removeprefix(_MARK)


def encode_like(text: str, original: bytes) -> bytes:
    """Returns the text in the original's encoding, with its byte-order mark."""
    mark = _MARK.encode(encoding := encoding_of(original) or "utf_8")
    return (mark if original.startswith(mark) else b"") + text.encode(encoding)


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
