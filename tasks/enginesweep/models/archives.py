"""Downloads an archive and unpacks it. Nothing in it is trusted."""

import logging
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit, urlunsplit

from enginesweep.core.digest import file_sha256
from enginesweep.core.errors import Problem, Unavailable
from enginesweep.host import disk
from enginesweep.host.secrets import redact

log = logging.getLogger(__name__)

_TIMEOUT_S = 60
_CHUNK_BYTES = 1 << 20
_MOST_MEMBERS = 100_000
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


@dataclass(frozen=True)
class Download:
    sha256: str
    etag: str | None


@dataclass(frozen=True)
class _Member:
    name: str
    size_bytes: int
    is_plain: bool
    open: Callable[[], IO[bytes] | None]


def public(url: str) -> str:
    """Returns the URL without what may be secret: the user, the password and a signature."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # A password with / ? or # in it ends the host early, and is taken for this.
    except ValueError:
        problem = "is not a valid URL. Check its host, and percent-encode its password."
        raise Problem(problem) from None
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str, file: Path, etag: str | None = None) -> Download | None:
    """Saves the address's content. Returns None if the server says that `etag` still holds."""
    import httpx  # Here, because reading a sweep file imports this module.

    from enginesweep.host import http

    name = public(url)
    # The digest is of the bytes as the server has them.
    headers = httpx.Headers({"Accept-Encoding": "identity"}, encoding="latin-1")
    if etag:
        headers["If-None-Match"] = etag
    try:
        with http.client(_TIMEOUT_S) as client, client.stream("GET", url, headers=headers) as reply:
            if reply.is_success:
                log.info("Downloading %s", name)
                with file.open("wb") as output:
                    output.writelines(reply.iter_raw(_CHUNK_BYTES))
                reply.headers.encoding = headers.encoding
                return Download(file_sha256(file), reply.headers.get("ETag"))
    except httpx.TooManyRedirects:
        raise Problem(f"{name} redirects without end. Check it.") from None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise Problem(f"{name} is not a valid URL. Percent-encode its odd characters.") from None
    except (OSError, httpx.HTTPError) as error:
        raise Unavailable(redact(f"Could not download {name}: {error}")) from None
    if (status := reply.status_code) == 304 and etag:
        return None
    if status >= 500 or status in (408, 429):
        raise Unavailable(f"{name} answered HTTP {status}.")
    remedy = "A signed link may have expired." if status in (401, 403) else "Check it."
    raise Problem(f"{name} answered HTTP {status}. {remedy}")


def _members(file: Path) -> Iterator[_Member]:
    # A tar first: the weights at its end may be a zip, by which it would pass for one.
    if tarfile.is_tarfile(file):
        with tarfile.open(file) as tar:
            for entry in (entry for entry in tar if not entry.isdir()):
                is_plain = entry.isfile() and not entry.issparse()
                yield _Member(entry.name, entry.size, is_plain, partial(tar.extractfile, entry))
        return
    with zipfile.ZipFile(file) as archive:
        for info in (info for info in archive.infolist() if not info.is_dir()):
            is_plain = not stat.S_ISLNK(info.external_attr >> 16)
            yield _Member(info.filename, info.file_size, is_plain, partial(archive.open, info))


def _extract(member: _Member, folder: Path, name: str) -> None:
    path = PurePosixPath(member.name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise Problem(f"{name} has an entry outside its folder: {member.name!r}. Pack it again.")
    if not member.is_plain:
        raise Problem(f"{name} has a link or a device: {member.name!r}. Pack it with 'tar -h'.")
    if member.size_bytes > disk.free_bytes(folder):
        raise Unavailable(f"{folder} has no room for {member.name!r} ({member.size_bytes} bytes).")
    if path.parts[0] == "__MACOSX" or path.name.startswith("._"):
        return
    try:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        output = (folder / path).open("wb")
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise Problem(
            f"{name} has {member.name!r} as both file and folder. Pack it again."
        ) from None
    with output:
        content = member.open()
        assert content
        shutil.copyfileobj(content, output, _CHUNK_BYTES)


def unpack(file: Path, folder: Path, name: str) -> None:
    """Unpacks a zip or a tar. Another file, such as a lone tokenizer.json, is moved."""
    own_name = PurePosixPath(unquote(urlsplit(name).path)).name
    try:
        if not tarfile.is_tarfile(file) and not zipfile.is_zipfile(file):
            if own_name.endswith(_ARCHIVE_SUFFIXES) or "." not in own_name.strip("."):
                raise Problem(f"{name} is neither a zip nor a tar file. Link to the file itself.")
            file.rename(folder / own_name)
            return
        for count, member in enumerate(_members(file)):
            if count == _MOST_MEMBERS:
                raise Problem(f"{name} has over {_MOST_MEMBERS:,} files. Pack only the model.")
            _extract(member, folder, name)
    except _DAMAGE as error:
        raise Problem(f"{name} is damaged ({error}). Pack it again.") from None
