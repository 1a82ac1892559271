"""Tables of the backends' keys, options and rules."""

from typing import Literal

from doc_tools.key_tables import cells, default_text, write_keys
from doc_tools.pages import code, codes, write_table
from enginesweep.backends import BACKENDS
from enginesweep.backends.neuron import instances, symptoms
from enginesweep.backends.tensorrt_llm import effective, options, rules
from enginesweep.formats.schema import schema_of


def backend_keys(name: str) -> None:
    """Writes the keys that a backend adds to a space, but for options repeated in a section."""
    backend = BACKENDS[name]
    write_keys(backend.Settings, without=backend.Choices.model_fields if backend.Choices else ())


def backend_options(name: str) -> None:
    """Writes a backend's typed options."""
    if not (choices := BACKENDS[name].Choices):
        raise ValueError(f"The backend '{name}' declares no options.")
    write_keys(choices, "Option")


def tensorrt_llm_options(group: Literal["both", "serve", "build", "runtime"]) -> None:
    """Writes the options of both recipes, of `serve`, or of an engine's build or runtime.

    Most of an engine's are the toolchain's flags, and have no description. Those of one type and
    default share a row.
    """
    engine, serve = effective.DEFAULTS["engine"], effective.DEFAULTS["serve"]
    built = effective.CHECKPOINT | effective.BUILD
    names = {
        "both": [name for name in engine if name in serve],
        "serve": [name for name in serve if name not in engine],
        "build": [name for name in built if name not in serve],
        "runtime": [name for name in engine if name not in serve and name not in built],
    }[group]
    properties = schema_of(options.Choices)["properties"]
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        kind, default, meaning = cells(properties[name])
        if group == "both" and serve[name] != engine[name]:
            default += f"; for `serve`, {default_text(serve[name])}"
        alike.setdefault((kind, default, meaning), []).append(name)
    rows = ([codes(own), *shared] for shared, own in alike.items())
    write_table(["Option", "Type", "Default", "Meaning"], rows)


def tensorrt_llm_rules() -> None:
    """Writes the rules by which `plan` excludes a candidate."""
    groups = {
        "both": (*rules.BOTH, *rules.UNDER_LOAD),
        "`engine`": (*rules.ENGINE, *rules.BENCHMARK),
        "`serve`": rules.SERVE,
    }
    rows = ([code(one.name), recipe, one.summary] for recipe, own in groups.items() for one in own)
    write_table(["Rule", "Recipe", "Excludes a candidate if"], rows)


def tensorrt_llm_overrides() -> None:
    """Writes what the toolchain changes with only a warning."""
    groups = {
        "`engine`": (*effective.BY_BUILDER, *effective.AT_LOAD),
        "`serve`": effective.WHEN_SERVED,
    }
    rows = ([code(one.name), recipe, one.summary] for recipe, own in groups.items() for one in own)
    write_table(["Rule", "Recipe", "What changes"], rows)


def neuron_chips() -> None:
    """Writes what each Neuron chip loads."""
    rows = (
        [
            chip.name,
            ", ".join(chip.families),
            code(chip.target),
            f"{chip.core_memory_gib:g}",
            ", ".join(map(str, chip.tensor_parallel_sizes)),
        ]
        for chip in instances.CHIPS
    )
    write_table(["Chip", "Instances", "Target", "GiB a core", "Tensor parallel sizes"], rows)


def neuron_failures() -> None:
    """Writes the messages of Neuron's tools that are known, with their class and remedy."""
    rows = (
        [codes(pattern.split("|")), code(kind), symptoms.REMEDIES[pattern]]
        for kind, pattern in symptoms.SYMPTOMS
    )
    write_table(["The log matches", "Class", "Remedy"], rows)
