"""A hook for MkDocs: a file of the repository that a page links to goes into the site as text.

Such a link works on a git forge as it is. One to a missing file is left for MkDocs to report.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_UPWARD_LINK = re.compile(r"(?<=]\()\.\./[^)#]+(?=\))")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir).resolve()
    for page in files.documentation_pages():
        folder = (docs / page.src_uri).parent
        for link in set(_UPWARD_LINK.findall(text := page.content_string)):
            target = (folder / link).resolve()
            if target.is_file() and not target.is_relative_to(docs):
                uri = f"repository/{target.relative_to(docs.parent).as_posix()}.txt"
                if not files.get_file_from_path(uri):
                    files.append(File.generated(config, uri, abs_src_path=str(target)))
                text = text.replace(f"]({link})", f"]({os.path.relpath(docs / uri, folder)})")
        page.content_string = text
    return files
