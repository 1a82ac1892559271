"""This host's copies of models that come from a URL or from NGC. A copy is whole or absent.

Neither source can list a model's files without sending them, so pinning one downloads it.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.model import Access, Model
from enginesweep.core.records.pins import Mirror
from enginesweep.host import secrets, settings
from enginesweep.host.files import read_cached, write_atomically
from enginesweep.host.locks import locked
from enginesweep.models import archives, ngc

_LANDMARKS = ("config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model")
_WAIT_S = 12 * 3600


def is_address(reference: str) -> bool:
    return "://" in reference


def check(reference: str) -> None:
    """Raises Problem for an address that cannot work, or that must not be stored."""
    if reference.startswith(ngc.SCHEME):
        ngc.parse(reference)
    elif not reference.lower().startswith(("http://", "https://")):
        raise Problem(f"{reference.partition('://')[0]}:// is not supported. Use https or ngc.")
    elif archives.public(reference).lower() != reference.lower():
        raise Problem(
            f"has a password or a query, and sweep files are stored with their results. Write "
            f"{archives.public(reference)}, put the whole URL in an environment variable, and name "
            "that as its 'credential' under 'inputs.access'."
        )


def _home(model_id: str, access: Access) -> Path:
    return settings.cache() / "models" / digest(model_id, access.include, access.exclude)


@contextmanager
def _draft(home: Path, what: str) -> Iterator[Path]:
    """Yields an empty folder, for one process at a time. What a killed one left is removed."""
    with locked(home / "lock", waiting_for=f"the download of {what}", timeout_s=_WAIT_S):
        draft = home / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _publish(files: Path, folder: Path, what: str) -> None:
    """Moves the model among these files to `folder`.

    An archive may have wrapped it in other folders.
    """
    roots = {path.parent for name in _LANDMARKS for path in files.rglob(name)}
    depth = min((len(root.parts) for root in roots), default=0)
    nearest = sorted(root for root in roots if len(root.parts) == depth)
    if not nearest:
        raise Problem(
            f"{what} has no config.json and no tokenizer. Check the address and patterns."
        )
    if len(nearest) > 1:
        names = ", ".join(root.name for root in nearest)
        raise Problem(f"{what} holds several models ({names}). Pack one, or choose by a pattern.")
    nearest[0].rename(folder)


def _from_url(url: str, access: Access) -> str:
    home = _home(url, access)
    with _draft(home, url) as draft:
        last = read_cached(home / "last.json", Mirror)
        etag = last.etag if last and (home / last.commit).is_dir() else None
        whole_url = secrets.credential(access.credential) or url
        if (got := archives.download(whole_url, draft / "download", etag)) is None:
            assert last, "Only a request with an ETag is answered without content."
            return last.commit
        commit = f"sha256-{got.sha256[:40]}"
        if not (home / commit).is_dir():
            (draft / "files").mkdir()
            archives.unpack(draft / "download", draft / "files", url)
            _publish(draft / "files", home / commit, url)
        note = Mirror(etag=got.etag, commit=commit)
        write_atomically(home / "last.json", note.model_dump_json().encode())
    return commit


def _from_ngc(artifact: ngc.Artifact, access: Access) -> str:
    home = _home(str(replace(artifact, version=None)), access)
    with _draft(home, str(artifact)) as draft:
        commit = f"ngc-{artifact.version}"
        if not (home / commit).is_dir():
            ngc.download(artifact, access, draft)
            _publish(draft, home / commit, str(artifact))
    return commit


def pin(reference: str, access: Access) -> Model:
    check(reference)
    if reference.startswith(ngc.SCHEME):
        artifact = ngc.with_version(ngc.parse(reference), access)
        model_id, commit = str(replace(artifact, version=None)), _from_ngc(artifact, access)
    else:
        model_id, commit = reference, _from_url(reference, access)
    paths = (_home(model_id, access) / commit).iterdir()
    # ngc has applied the patterns, to paths that may begin above the model's folder.
    admits = Access().admits if reference.startswith(ngc.SCHEME) else access.admits
    files = sorted(path.name for path in paths if path.is_file() and admits(path.name))
    return Model(id=model_id, commit=commit, files=tuple(files), access=access)


def fetch(model: Model) -> Path:
    """Returns the pinned files, which are downloaded if another host has pinned them."""
    folder = _home(model.id, model.access) / str(model.commit)
    if folder.is_dir():
        return folder
    if model.id.startswith(ngc.SCHEME):
        version = str(model.commit).removeprefix("ngc-")
        _from_ngc(replace(ngc.parse(model.id), version=version), model.access)
    elif _from_url(model.id, model.access) != model.commit:
        raise Problem(f"{model.id} has changed since the run began. Run the sweep again.")
    return folder
