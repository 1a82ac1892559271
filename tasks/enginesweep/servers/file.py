"""`file`: chosen keys of any YAML, JSON or key=value file."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from enginesweep.core.config.space import ENV_PREFIX
from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.fields import Scalar, Section, Value, as_text
from enginesweep.core.placeholders import fill_keeping_type, names_in
from enginesweep.servers import (
    edit_lines,
    edit_properties,
    edit_tree,
    interface,
    key_paths,
    selects,
    trees,
)
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of
from enginesweep.servers.selects import DocumentSelect

Format = Literal["yaml", "json", "env", "properties", "ini"]

_SUFFIXES: dict[str, Format] = {".yaml": "yaml", ".yml": "yaml", ".json": "json"}
_SUFFIXES |= {".properties": "properties", ".ini": "ini"}


class Settings(Section):
    set: Annotated[dict[str, Value], Field(min_length=1)]
    """Each of these dotted keys gets its value, which may be a text with placeholders."""
    select: DocumentSelect = DocumentSelect()
    """This section says which of several YAML documents is edited. Default: for each key, the only
    document that has it or its parent."""
    format: Format | None = None
    """The file has this format. `env` quotes values as a shell needs them, and in `properties` a
    value runs to the end of its line. Default: by its name, or else by its lines."""


def unfilled(deployable: DeployableCandidate, *templates: Scalar) -> str | None:
    known = deployable.values()
    for name in sorted(names_in(*map(as_text, templates)).difference(known)):
        return f"{{{name}}} has no value. {suggest(name, known)}"
    return None


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    return unfilled(deployable, *Settings(**target.server.settings).set.values())


def _placeholders(target: Target, _backend: str) -> set[str]:
    return names_in(*map(as_text, Settings(**target.server.settings).set.values()))


def _format(target: Target, content: str) -> Format:
    suffix = target.path.suffix.lower()
    if form := Settings(**target.server.settings).format or _SUFFIXES.get(suffix):
        return form
    if edit_lines.is_env_file(target.server.path):
        return "env"
    if content.strip() and suffix != ".toml":  # TOML looks alike, but its values have types.
        if edit_lines.has_only_variables(content):
            return "env"
        if all(re.match(r"\s*([#;!]|$|\[.*\]|[\w.-]+\s*=)", line) for line in content.splitlines()):
            return "ini" if edit_lines.section_names(content) else "properties"
    raise BadInput(
        "its format is unknown. Its name must end in .yaml, .yml, .json, .env, .properties or "
        ".ini, or 'format' must name one of these."
    )


def _document(content: str, key: str, select: DocumentSelect) -> trees.Document:
    """Returns the YAML document that a key is meant for, or raises BadInput with the choices."""
    documents = trees.documents(content)
    if not documents or (len(documents) == 1 and not select.names()):
        return documents[0] if documents else trees.Document.whole(content)
    names = {one: selects.names_of(one, trees.parse_document(one)) for one in documents}
    found = [one for one in documents if select.matches(names[one])]
    if len(found) > 1:
        key_paths.refuse_other_notation(
            key, [part for part in key.split(".") if part not in content]
        )
        lacks = {one: _missing_parts(one, key) for one in found}
        found = [one for one in found if lacks[one] == min(lacks.values()) <= 1] or found
    if len(found) == 1:
        return found[0]
    shown = (found or documents)[: selects.MOST_CHOICES]
    choices = ", ".join(selects.written(names[one]) for one in shown)
    problem = f"'{key}' fits {len(found)}" if found else "'select' fits none"
    raise BadInput(f"{problem} of its documents. Set 'select' to one of: {choices}.")


def _missing_parts(document: trees.Document, key: str) -> int:
    """Counts the key's parts that a document lacks. One that has none of them ranks last."""
    try:
        missing = key_paths.missing_parts(document.text, key)
    except BadInput:
        return len(key) + 1
    return missing if missing <= key.count(".") else len(key) + 1


def _in_section(content: str, key: str) -> tuple[str, str]:
    """Returns the section and the name that a key of an INI file has."""
    sections = sorted(edit_lines.section_names(content), key=len, reverse=True)
    section = next((one for one in sections if key.startswith(f"{one}.")), key.partition(".")[0])
    if section == key:
        raise BadInput(f"'{key}' names no section. Write it as SECTION.{key}.")
    return section, key.removeprefix(f"{section}.")


def _present(settings: Settings, form: Format, content: str, key: str) -> bool:
    if form == "env":
        return key in edit_lines.variables(content)
    if form == "properties":
        return key in edit_properties.entries(content)
    if form == "ini":
        section, name = _in_section(content, key)
        return name in edit_lines.entries(edit_lines.only_sections(content, [section]))
    text = content if form == "json" else _document(content, key, settings.select).text
    return bool(edit_tree.spellings(text, [key], is_json=form == "json"))


def _flags_around(settings: Settings, form: Format, content: str, key: str) -> list[str]:
    if form not in ("yaml", "json") or not key.rpartition(".")[2].isdecimal():
        return []
    text = content if form == "json" else _document(content, key, settings.select).text
    return key_paths.flags_around(text, key, is_json=form == "json")


def _refuse_moved_flags(
    settings: Settings, form: Format, content: str, deployable: DeployableCandidate
) -> None:
    """Refuses to write an option by position if its own flag now stands elsewhere in the list."""

    def is_named_in(option: str, flag: str) -> bool:
        return f"-{option}-".replace("_", "-") in f"{flag}-".replace("_", "-")

    around = {key: _flags_around(settings, form, content, key) for key in settings.set}
    written = {flags[0] for flags in around.values() if flags}
    for key, flags in around.items():
        for option in names_in(as_text(settings.set[key])) & deployable.settings.keys():
            meant = [flag for flag in flags if is_named_in(option, flag)]
            if meant and not written.intersection(meant):
                raise BadInput(
                    f"'{key}' now belongs to {flags[0]}, but {{{option}}} seems meant for "
                    f"{meant[0]}. Name the flag, as in '{key.rpartition('.')[0]}.{meant[0]}', or "
                    "use 'kind: manifest'."
                )


def _quoted_like(old: str, text: str) -> str:
    """Keeps the double quotes of a value, which files such as Terraform's need."""
    is_quoted = re.fullmatch('".*"', old) and not re.fullmatch('".*"', text)
    if is_quoted and '"' in text:
        raise BadInput(f"{text!r} cannot go between its double quotes.")
    return f'"{text}"' if is_quoted else text


def _for_its_place(content: str, key: str, value: Scalar, *, is_json: bool = False) -> Scalar:
    """Makes text of a variable's new `value`, as Kubernetes demands. Refuses `valueFrom`."""
    if not re.search(r"(^|\.)env\..+\.value$", key) or not content.strip():
        return value
    path, trail = key_paths.follow(trees.parse(content, is_json), key)
    if len(trail) != len(path) or not path[-2].isdecimal():
        return value
    if "valueFrom" in key_paths.plain(trail[-1][1]):
        raise BadInput(f"'{key}' comes from 'valueFrom'. Give the variable a plain value.")
    return as_text(value)


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    settings, content = Settings(**target.server.settings), text_of(before, target.path)
    templates, form = settings.set, _format(target, content)
    values = {
        key: fill_keeping_type(value, deployable.values()) for key, value in templates.items()
    }
    texts = {key: as_text(value) for key, value in values.items()}
    if form != "yaml" and settings.select.names():
        raise BadInput("it is not YAML, so it has no documents. Remove 'select'.")
    _refuse_moved_flags(settings, form, content, deployable)
    if form == "env":
        # A variable that was null in the trial was unset there.
        variables = (k for k in values if as_text(templates[k]).startswith("{" + ENV_PREFIX))
        unset = [key for key in variables if values[key] is None]
        texts = {key: text for key, text in texts.items() if key not in unset}
        content = edit_lines.remove_variables(edit_lines.set_variables(content, texts), unset)
    elif form == "properties":
        old = edit_properties.entries(content)
        texts = {key: _quoted_like(old.get(key, ""), text) for key, text in texts.items()}
        content = edit_properties.set_entries(content, texts)
    elif form == "ini":
        for key, text in texts.items():
            section, name = _in_section(content, key)
            old_text = edit_lines.only_value(content, section, name)
            new = {name: _quoted_like(old_text, text)}
            content = edit_lines.set_in_section(content, section, new, {})
    elif form == "json":
        values = {key: _for_its_place(content, key, v, is_json=True) for key, v in values.items()}
        content = edit_tree.set_values(content, values, is_json=True)
    else:
        for key, value in values.items():
            document = _document(content, key, settings.select)
            typed = {key: _for_its_place(document.text, key, value)}
            content = document.put_into(content, edit_tree.set_values(document.text, typed))
    return as_saved({target.path: content}, before)


def _cautions(target: Target, before: Files, _: DeployableCandidate) -> list[str]:
    settings, content = Settings(**target.server.settings), text_of(before, target.path)
    form, cautions = _format(target, content), []
    for key in settings.set if content else ():
        if not _present(settings, form, content, key):
            cautions.append(
                f"{target.path} lacks the key '{key}', which would be added. Check its spelling."
            )
        elif flags := _flags_around(settings, form, content, key):
            cautions.append(
                f"In {target.path}, '{key}' is a position, which now belongs to {flags[0]}. "
                "Check that this is the flag that you mean. 'kind: manifest' finds a flag by "
                "its name, wherever it moves."
            )
    return cautions


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings, _render, objection=_objection, placeholders=_placeholders, cautions=_cautions
    )
)
