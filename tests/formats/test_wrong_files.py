"""Each reader names an archive, or what a failed download left in its file's place."""

import gzip
import io
import tarfile

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.formats import deployments, prompts_file, sheets
from enginesweep.formats.traces import table
from support.deployables import release, render

READERS = {
    "log.csv": table.read,
    "prompts.txt": prompts_file.load,
    "chat.yaml": deployments.read,
    "results.json": lambda path: sheets.read(str(path), sheets.Hints()),
    "serve.sh": lambda path: render("manifest", path.name, path.read_bytes(), release("vllm", {})),
}
PAGE = "<!DOCTYPE html>\n<html>\n<title>Sign in</title>\n</html>\n"


def archive():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("file"))
    return packed.getvalue()


CONTENTS = {
    "page": (PAGE.encode(), "HTML"),
    "page from powershell": (PAGE.encode("utf-16"), "HTML"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "'git lfs pull'"),
    "not found": (b"404: Not Found", "failed download"),
    "bucket": (b'<?xml version="1.0"?>\n<Error><Code>Denied</Code></Error>', "download"),
    "tar": (archive(), "Unpack it"),
    "tar.gz": (gzip.compress(archive()), "Unpack it"),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(("content", "message"), CONTENTS.values(), ids=CONTENTS)
def test_the_cause_is_named(tmp_path, name, content, message):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=f"{name}: .*{message}"):
        READERS[name](path)


def test_compressed_plain_prompts_are_not_taken_for_a_table(tmp_path):
    (path := tmp_path / "prompts.txt.gz").write_bytes(gzip.compress(b"Why?\nName one, please."))
    with pytest.raises(BadInput, match="Unpack it"):
        prompts_file.load(path)


def test_prompts_may_speak_of_such_things(tmp_path):
    prompts = ["404: Not Found", "<html> means what?"]
    (path := tmp_path / "prompts.txt").write_text("\n".join(prompts))
    assert [entry.body["prompt"] for entry in prompts_file.load(path)] == prompts
