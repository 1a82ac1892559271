"""Stable keys for candidates, engines and files."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """Returns a short key for JSON data. Stored keys depend on it, so it must never change."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
