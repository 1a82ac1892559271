"""The JSON Schema of sweep files, for editors. It is made from the types that check them."""

import ast
import inspect
import itertools
import logging
import re
import textwrap
from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import AUTO, ENV_PREFIX
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.launchers import LAUNCHER_KINDS
from enginesweep.search import STRATEGIES
from enginesweep.servers import KINDS

log = logging.getLogger(__name__)

Schema = dict[str, Any]


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        """Renames bounds such as `ge`, which pydantic leaves as they are behind a validator."""
        keywords = self.ValidationsMapping.numeric
        return {keywords.get(key, key): v for key, v in super().generate_inner(schema).items()}

    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        docstrings = _docstrings(schema["cls"])
        for name, rule in described.get("properties", {}).items():
            if name in docstrings:
                rule["description"] = docstrings[name]
        return described


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Returns the docstrings of the model's fields.

    pydantic can find them too, but at import, which costs a tenth of every command's time.
    """
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        try:
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        except (OSError, TypeError):  # A plugin may make its classes with `create_model`.
            continue
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                    found[name] = inspect.cleandoc(docstring)
    return found


def schema_of(model: type[BaseModel]) -> Schema:
    """Returns a section's JSON Schema, with its fields' docstrings as their descriptions."""
    return model.model_json_schema(schema_generator=_ForEditors)


def _of_part(name: str, model: type[BaseModel], sections: Schema) -> Schema:
    """Returns the schema of a backend's, kind's or launcher's keys, and adds what it refers to."""
    prefix = f"{name}.{model.__name__}."
    try:
        own = model.model_json_schema(
            schema_generator=_ForEditors, ref_template=f"#/$defs/{prefix}{{model}}"
        )
    except PydanticUserError as error:
        log.warning("The keys of '%s' have no JSON Schema, so any value passes: %s", name, error)
        return {"properties": {key: {} for key in model.model_fields}}
    sections |= {prefix + key: rule for key, rule in own.pop("$defs", {}).items()}
    return own if "properties" in own else sections[prefix + model.__name__]


def _one_or_list(option: Schema) -> Schema:
    value = {key: rule for key, rule in option.items() if key not in ("description", "default")}
    value = {"anyOf": [*value.get("anyOf", [value]), {"$ref": "#/$defs/Formula"}]}
    several = {"type": "array", "minItems": 1, "uniqueItems": True, "items": value}
    return {"description": option.get("description", ""), "anyOf": [*value["anyOf"], several]}


def _add_variants(section: Schema, key: str, variants: dict[str, Schema]) -> None:
    """Lets the value of `key` decide which further keys the section has."""
    section["properties"][key]["enum"] = list(variants)
    section["allOf"] = [
        {
            "if": {"properties": {key: {"const": name}}, "required": [key]},
            "then": {
                "properties": dict.fromkeys(section["properties"], True) | own["properties"],
                "required": own.get("required", []),
                "additionalProperties": False,
            },
        }
        for name, own in variants.items()
    ]


def sweep_schema() -> Schema:
    schema: Schema = {"$schema": _ForEditors.schema_dialect}
    schema |= schema_of(Sweep)
    needed = [key for key in schema.pop("required") if key != "name"]
    schema["anyOf"] = [{"required": needed}, {"required": ["from"]}]
    schema["properties"]["from"] = {
        "type": "string",
        "description": "The sweep is loaded from this TensorRT Cloud sweep or Neuron cache config, "
        "and the other keys amend it. Default: none.",
    }
    schema["properties"]["$schema"] = {
        "type": "string",
        "description": "Editors look here for the schema of a JSON file. Default: none.",
    }
    sections = schema["$defs"]
    sections["Search"]["properties"]["strategy"]["enum"] = list(STRATEGIES)
    sections["Formula"] = {"type": "string", "pattern": r"^\{.+\}$"}
    sections["Space"]["properties"] |= {
        name: _of_part(name, kind.Settings, sections) for name, kind in LAUNCHER_KINDS.items()
    }
    backends = {name: _of_part(name, one.Settings, sections) for name, one in BACKENDS.items()}
    for name, backend in BACKENDS.items():
        if backend.Choices:
            options = _of_part(name, backend.Choices, sections)["properties"]
            backends[name]["properties"]["options"] = {
                "properties": {option: _one_or_list(rule) for option, rule in options.items()}
                | ({AUTO: {"type": "boolean"}} if backend.auto else {}),
                "patternProperties": {f"^{re.escape(ENV_PREFIX)}": True},
                "additionalProperties": backend.Choices.model_config.get("extra") == "allow",
            }
        if not backend.auto:
            backends[name]["properties"].setdefault("options", {})["type"] = "object"
    listed = sections["Space"]["properties"]["options"]
    about = {key: listed.pop(key) for key in ("description", "default")}
    sections["Space"]["properties"]["options"] = {"anyOf": [listed, {"const": AUTO}], **about}
    _add_variants(sections["Space"], "backend", backends)
    # Beside `from`, a space without a backend amends the loaded ones.
    schema["if"] = {"not": {"required": ["from"]}}
    schema["then"] = {"properties": {"spaces": {"items": {"required": ["backend"]}}}}
    del sections["Space"]["required"]
    kinds = {name: _of_part(name, kind.config.Settings, sections) for name, kind in KINDS.items()}
    _add_variants(sections["Server"], "kind", kinds)
    return schema
