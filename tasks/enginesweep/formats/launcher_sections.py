"""Reads the section of a space that belongs to a launcher: `kubernetes:`, or a plugin's."""

import re
from collections.abc import Collection

from enginesweep.core.config.launcher import PluginLauncher
from enginesweep.core.config.space import AUTO, Space
from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.fields import refuse_unknown_keys
from enginesweep.core.launchers import LAUNCHER_KINDS
from enginesweep.formats import pod_template
from enginesweep.formats.document import Document


def read(space: Space, backend_keys: Collection[str], source: Document, index: int) -> Space:
    """Returns the space with such a section checked, and taken out of its backend's keys."""
    for key in (key for key in space.settings if key not in backend_keys):
        with source.blaming("spaces", index):
            own = (name for name in Space.model_fields if name not in (AUTO, "plugin_launcher"))
            refuse_unknown_keys([key], [*own, *backend_keys, *LAUNCHER_KINDS.names()])
        with source.blaming("spaces", index, key):
            kind = LAUNCHER_KINDS[key]
            if space.launcher:
                raise Problem(f"cannot stand beside '{space.launcher.key}'. Remove one.")
            written = space.settings[key]
            checked = kind.Settings.model_validate({} if written is None else written)
        settings = checked.model_dump(mode="json", by_alias=True, exclude_unset=True)
        hardware = kind.queue(checked) if kind.queue else digest(settings)[:6]
        section = PluginLauncher(
            name=key,
            settings=settings,
            queue=re.sub(r"[^\w.-]", "-", f"{key}-{hardware}", flags=re.ASCII)[:100],
            sees_local_files=kind.sees_local_files,
        )
        others = {name: value for name, value in space.model_dump().items() if name != key}
        with source.blaming("spaces", index):
            space = Space.model_validate(others | {"plugin_launcher": section})
    with source.blaming("spaces", index, "kubernetes"):
        return _with_kubernetes_checked(space, source)


def _with_kubernetes_checked(space: Space, source: Document) -> Space:
    if (section := space.kubernetes) is None:
        return space
    if "hardware" in section.model_fields_set and section.hardware != space.hardware:
        raise Problem("is a key of the space. Move it there.", ("hardware",))
    if source.path.is_file():  # For data without a file, only the plan knows the folder.
        pod_template.load(section, source.path.absolute().parent, space.api_key_env)
    section = section.model_copy(update={"hardware": space.hardware})
    return space.model_copy(update={"kubernetes": section})
