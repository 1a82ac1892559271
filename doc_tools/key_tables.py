"""Tables of the keys in users' files, from their JSON Schema.

A key that holds a section links to that section's own table. If no page has one, the section's
keys follow it with dots, so moving or removing a marker loses no key.
"""

import functools
import json
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel

from doc_tools.pages import code, either, link, markers, split_default, write_table
from enginesweep.core.hardware import Hardware
from enginesweep.formats.notifiers_file import Notifier
from enginesweep.formats.schema import Schema, schema_of, sweep_schema
from enginesweep.servers import KINDS

_TYPES = {"string": "text", "object": "mapping"}
_BOUNDS = {">": "exclusiveMinimum", "≥": "minimum", "<": "exclusiveMaximum", "≤": "maximum"}

_sweep_schema = functools.cache(sweep_schema)


def _alternatives(rule: Schema) -> list[Schema]:
    if "anyOf" in rule:
        return [one for part in rule["anyOf"] for one in _alternatives(part)]
    return [] if rule.get("type") == "null" else [rule]


def _section_in(rule: Schema) -> tuple[str, str] | None:
    """Returns the name of the section that a key holds, and what leads from the key into it."""
    for one in _alternatives(rule):
        if "$ref" in one:
            return one["$ref"].rpartition("/")[2], "."
        for keyword, step in (("items", "[]."), ("additionalProperties", ".NAME.")):
            if isinstance(one.get(keyword), dict) and (inner := _section_in(one[keyword])):
                return inner[0], step
    return None


def _type_names(rule: Schema, section: str) -> list[str]:
    """Returns the forms that a value may have. `section` is the word for a section among them."""
    alternatives = _alternatives(rule)
    types = {one.get("type") for one in alternatives}
    if types >= {"string", "number", "boolean"}:  # A text may be spelt like these in YAML.
        return ["value" if "integer" in types else "text"]
    names: list[str] = []
    for one in alternatives:
        if "$ref" in one:
            names.append(section)
        elif values := one.get("enum") or ([one["const"]] if "const" in one else None):
            names += map(code, values)
        elif one["type"] == "array":
            items = _type_names(one["items"], section)
            are_named = all(item.startswith(tuple(names)) for item in items)
            names.append("list" if are_named else f"list of {either(items)}")
        elif one["type"] == "object" and _section_in(one):
            names.append(f"mapping to {section}")
        else:
            sides = (next((s for s in side if _BOUNDS[s] in one), None) for side in ("≥>", "≤<"))
            bounds = [f"{sign} {one[_BOUNDS[sign]]:,}" for sign in sides if sign]
            name = _TYPES.get(one["type"], one["type"])
            names.append(f"{name} {' and '.join(bounds)}".strip())
    return list(dict.fromkeys(names))


def default_text(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "none"
    if isinstance(value, dict):  # A section, whose keys have their own defaults.
        return ""
    return code(value if isinstance(value, str) else json.dumps(value))


def cells(rule: Schema, section: str = "section") -> list[str]:
    """Returns a key's type, default and meaning."""
    meaning, default = split_default(rule.get("description", ""))
    if default is None:
        default = default_text(rule["default"]) if "default" in rule else "required"
    return [either(_type_names(rule, section)), default, meaning]


def _rows(
    section: Schema, sections: Schema, links: dict[str, str], without: Collection[str], prefix: str
) -> Iterator[list[str]]:
    """Adds each section that it lists to `links`, so that no table lists one twice."""
    for key, rule in section["properties"].items():
        if key in without:
            continue
        if not rule.get("description"):
            raise ValueError(f"'{key}' of {section['title']} needs a docstring.")
        name, step = _section_in(rule) or ("", "")
        yield [code(prefix + key), *cells(rule, links.get(name, "section"))]
        if name and name not in links:
            links[name] = f"section like {code(prefix + key)}"
            yield from _rows(sections[name], sections, links, without, prefix + key + step)


def write_keys(model: type[BaseModel], title: str = "Key", without: Collection[str] = ()) -> None:
    schema = schema_of(model)
    rows = _rows(schema, schema.get("$defs", {}), {}, without, "")
    write_table([title, "Type", "Default", "Meaning"], rows)


def _section_at(path: str) -> Schema:
    section = _sweep_schema()
    for key in filter(None, path.split(".")):
        if not (inner := _section_in(section["properties"][key])):
            raise ValueError(f"'{path}' is no section of a sweep file.")
        section = _sweep_schema()["$defs"][inner[0]]
    return section


def keys(path: str = "") -> None:
    """Writes the keys of a sweep file's top level, or of a section such as `promote.watch`."""
    links = {
        _section_at(*arguments)["title"]: link("section", *place)
        for arguments, place in markers("keys").items()
        if arguments
    }
    rows = _rows(_section_at(path), _sweep_schema()["$defs"], links, (), "")
    write_table([f"Key under {code(path)}" if path else "Key", "Type", "Default", "Meaning"], rows)


def server_keys(kind: str) -> None:
    """Writes the keys that a kind of server adds to the common ones."""
    write_keys(KINDS[kind].config.Settings)


def hardware_keys() -> None:
    """Writes the keys of an entry in hardware.yaml."""
    write_keys(Hardware)


def notifier_keys() -> None:
    """Writes the keys of an entry in notifiers.yaml."""
    write_keys(Notifier)
