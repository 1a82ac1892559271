"""Checks a sweep's data against the backends and the kinds of server, with or without a file."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from croniter import croniter
from pydantic import BaseModel

from enginesweep.backends import BACKENDS
from enginesweep.core.config.promote import Server
from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput, Problem
from enginesweep.core.fields import Scalar, WrittenFloat, refuse_unknown_keys
from enginesweep.formats import auto_review, catalogue, launcher_sections, rules_review
from enginesweep.formats.document import DataDocument, Document
from enginesweep.host import api_keys
from enginesweep.search import STRATEGIES
from enginesweep.servers import KINDS

log = logging.getLogger(__name__)


def validate(
    data: Mapping[str, Any],
    source: Document | None = None,
    warn: Callable[[str], None] = log.warning,
) -> Sweep:
    """Returns the sweep with its queues filled in, and its values as its backends spell them.

    Raises BadInput, which names the key, and the line too if `source` is the data's file.
    """
    keys = [*Sweep.model_fields, "from"] if source else Sweep.model_fields  # For suggestions.
    source = source or DataDocument(Path(), data)
    with source.blaming():
        refuse_unknown_keys(data, keys)
        sweep = Sweep.model_validate(dict(data))
        api_keys.hide_all(sweep)
        _check_workloads(sweep, source)
        STRATEGIES.named(sweep.search.strategy, ("search", "strategy"))
        if sweep.schedule is not None and not croniter.is_valid(sweep.schedule):
            problem = (
                f"'{sweep.schedule}' is not a cron expression. Write one such as \"0 2 * * *\"."
            )
            raise Problem(problem, ("schedule",))
    spaces, servers, warnings = [], [], list[str]()
    for index, written in enumerate(sweep.spaces):
        spaces.append(space := _check_space(written, source, index))
        with source.blaming("spaces", index):
            if space.auto:
                auto_review.check_written(space)
            else:
                placed = [*rules_review.check_formulas(space), *rules_review.check_points(space)]
                warnings += [source.message(("spaces", index, *at), text) for at, text in placed]
                warnings += BACKENDS[space.backend].review_space(space)
        if not (BACKENDS[space.backend].Choices or BACKENDS[space.backend].flags):
            for key in ("options", "baseline", "priority", "reference"):
                values = data["spaces"][index].get(key) or {}
                warnings += _review_untyped(values, source, "spaces", index, key)
    for index, server in enumerate(sweep.promote.servers):
        with source.blaming("promote", "servers", index):
            kind = KINDS.named(server.kind, ("kind",))
            checked = _with_settings(server, kind.config.Settings)
            if not (path := server.path or kind.config.default_path(server)):
                raise Problem("needs a 'path'. Add the server's config file.")
            servers.append(Server.model_validate(checked | {"path": path}))
        for key in ("set", "fill"):
            values = server.settings.get(key) or {}
            warnings += _review_untyped(values, source, "promote", "servers", index, key)
    promote = sweep.promote.model_copy(update={"servers": tuple(servers)})
    with source.blaming():  # Again, now that each space has its queue.
        sweep = Sweep.model_validate(dict(sweep) | {"spaces": spaces, "promote": promote})
    for warning in warnings:
        warn(warning)
    return sweep


def _check_workloads(sweep: Sweep, source: Document) -> None:
    for index, workload in enumerate(sweep.workloads):
        with source.blaming("workloads", index):
            workload.check_as_written()
            if workload.is_auto and sweep.goal.objective.endswith("latency"):
                raise Problem(
                    "'auto' finds the highest load that holds, and latency is best at the lowest. "
                    "State the load, or use the objective 'capacity' with a limit on latency.",
                    ("speed" if workload.speed else "request_rate",),
                )


def _review_untyped(written: Any, source: Document, *place: str | int) -> Iterator[str]:
    """Warnings for values that go to a user's own program, whose types we do not know."""
    if isinstance(written, dict | list):
        for key, value in written.items() if isinstance(written, dict) else enumerate(written):
            yield from _review_untyped(value, source, *place, key)
    elif written is None and not any(str(key).startswith(ENV_PREFIX) for key in place):
        yield source.message(place, "has no value, so null is passed on. Give it one.")
    elif isinstance(written, WrittenFloat) and re.fullmatch(r"\d+\.\d+0", written.text):
        text, number = written.text, float(written)
        remedy = f'Write {number}, or "{text}" if it is a version.'
        if number >= 1:
            raise BadInput(source.message(place, f"{text} may be a number or a version. {remedy}"))
        # Below 1 it is nearly always a share, such as 0.90 of the memory.
        yield source.message(place, f"{text} is passed on as the number {number}. {remedy}")


def _with_settings(section: Space | Server, own_keys: type[BaseModel]) -> dict[str, Any]:
    """The section's data, with the keys that belong to its backend or kind checked."""
    refuse_unknown_keys(section.settings, [*type(section).model_fields, *own_keys.model_fields])
    checked = own_keys.model_validate(section.settings)
    return section.model_dump() | checked.model_dump(mode="json", exclude_unset=True)


def _check_space(space: Space, source: Document, index: int) -> Space:
    """The space with its queue filled in, and each value in the backend's own spelling."""
    with source.blaming("spaces", index):
        backend = BACKENDS.named(space.backend, ("backend",))
        space = launcher_sections.read(space, backend.Settings.model_fields, source, index)
        if space.auto is not None and not backend.auto:
            space = auto_review.without_auto(space)
        data = _with_settings(space, backend.Settings)
        hardware = catalogue.hardware_of(space)
        data["queue"] = space.queue or (space.launcher or hardware).default_queue
        # A backend that allows further options reviews their names itself.
        if backend.Choices and backend.Choices.model_config.get("extra") != "allow":
            names = [name for name in space.options if not name.startswith(ENV_PREFIX)]
            refuse_unknown_keys(names, backend.Choices.model_fields, ("options",))
        if not space.auto:  # Or a wrong formula would be refused as a value of the wrong type.
            rules_review.check_formulas(space)

    def spelling(name: str, value: Scalar, *place: str | int) -> Scalar:
        if backend.Choices is None or name.startswith(ENV_PREFIX):
            return value
        if space.grid.formula(value) or (space.auto and auto_review.is_formula(value)):
            return value
        with source.blaming("spaces", index, *place):
            own: Scalar = dict(backend.Choices.model_validate({name: value}))[name]
        return own

    data["options"] = {
        name: [spelling(name, value, "options", name, at) for at, value in enumerate(values)]
        for name, values in space.options.items()
    }

    def spelt(chosen: Options, *place: str | int) -> Options:
        return {name: spelling(name, value, *place, name) for name, value in chosen.items()}

    data["reference"] = spelt(space.reference, "reference")
    data["priority"] = [spelt(chosen, "priority", at) for at, chosen in enumerate(space.priority)]
    if space.baseline is not None:
        data["baseline"] = spelt(space.baseline, "baseline")
    with source.blaming("spaces", index):
        return Space.model_validate(data)
