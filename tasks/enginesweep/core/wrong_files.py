"""Names what stands in the place of a text file: an archive, or what a failed download left."""

import re

from enginesweep.core.errors import BadInput

_PACKED = re.compile(
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|.{257}ustar[\0 ]", re.DOTALL
)
_DOWNLOADS = {
    r"version https://git-lfs\.github\.com/spec/": (
        "is a Git LFS pointer, and not the file that it stands for. Run 'git lfs pull'."
    ),
    r"(?i)<!doctype html|<html[\s>]": (
        "is an HTML page, as a link to a preview or a sign-in gives. Download the file itself."
    ),
    r"(<\?xml[^>]*>\s*)?<Error>|[45]\d\d:? (Not Found|Forbidden|Unauthorized)\s*\Z": (
        "is a server's error message, as a failed download leaves. Download it again."
    ),
}


def refuse_packed(opening: bytes, name: object) -> None:
    if _PACKED.match(opening):
        raise BadInput(f"{name}: is compressed or an archive, and not text. Unpack it.")


def refuse_failed_download(opening: str, name: object) -> None:
    """Such text would pass for prompts, a script or YAML."""
    start = opening[:1000].lstrip("\N{BYTE ORDER MARK} \t\r\n")
    for pattern, problem in _DOWNLOADS.items():
        if re.match(pattern, start):
            raise BadInput(f"{name}: {problem}")
