"""`{name}` placeholders in commands and server configs.

Only a bare name in braces counts, so JSON in an argument needs no escaping. `{{name}}` gives the
literal text `{name}`.
"""

import re
from collections.abc import Iterable, Mapping

from enginesweep.core.errors import KeyPath, Problem, suggest
from enginesweep.core.fields import Scalar, as_text

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|\{([A-Za-z_][\w.-]*)\}")


def names_in(*templates: str) -> set[str]:
    return {name for template in templates for _, name in _PLACEHOLDER.findall(template) if name}


def require_known(template: str, known: Iterable[str], place: KeyPath) -> None:
    choices = sorted(known)
    for name in sorted(names_in(template).difference(choices)):
        raise Problem(f"{{{name}}} has no value here. {suggest(name, choices)}", place)


def fill(template: str, values: Mapping[str, Scalar]) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or as_text(values[match[2]]), template)


def fill_keeping_type(template: Scalar, values: Mapping[str, Scalar]) -> Scalar:
    """Fills a template. One that is a single placeholder gives the value itself."""
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values[whole[2]] if whole and whole[2] else fill(template, values)
