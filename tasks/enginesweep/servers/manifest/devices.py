"""Keeps a container's count of accelerators in step with the server's parallel sizes."""

import math
import re
from collections.abc import Iterator
from functools import partial

from ruamel.yaml.nodes import Node

from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.core.option_roles import PARALLEL_SIZES, usual_role
from enginesweep.core.plural import counted
from enginesweep.servers.manifest import containers, edit_nodes, nodes
from enginesweep.servers.manifest.containers import Container
from enginesweep.servers.manifest.edit import Editor
from enginesweep.servers.manifest.find import CommandLine

_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")


def is_parallel_size(option: str) -> bool:
    is_usual = usual_role(option) in PARALLEL_SIZES and "." not in option
    return is_usual or option == "prefill_context_parallel_size"


def needed(options: Options) -> int | None:
    """Returns the product of the parallel sizes, or None if the file does not tell one."""
    sizes = {option: size for option, size in options.items() if is_parallel_size(option)}
    if options.get("enable_dp_attention"):  # SGLang then divides the tensor parallel ranks.
        sizes.pop("dp_size", None)
    counts = [size for size in sizes.values() if isinstance(size, int) and size > 0]
    return math.prod(counts) if len(counts) == len(sizes) else None


def _group(line: CommandLine) -> list[Container]:
    """Returns the containers of one replica: the line's own, and the other pods of its group."""
    own = line.container
    others = (
        other
        for other in containers.containers(line.root)
        if own.pods > 1 and other.path[:-4] == own.path[:-4] and other.path[-4] != own.path[-4]
    )
    return [own, *(other for other in others if containers.accelerator_counts(other))]


def _wrong_counts(line: CommandLine, count: int) -> Iterator[Node]:
    for container in _group(line):
        for _, node in containers.accelerator_counts(container):
            if nodes.text(node) != str(count):
                yield node


def _with_count(count: int, line: CommandLine) -> str:
    node = next(_wrong_counts(line, count))
    is_text = getattr(node, "style", None) or str(node.tag).endswith("str")
    return edit_nodes.replace(line.document.text, node, str(count) if is_text else count)


def follow(editor: Editor, before: int | None, after: int) -> None:
    """Gives a replica `after` accelerators, where its flags asked for `before`."""
    line = editor.line
    pods, has = line.container.pods, line.accelerators
    if after % pods:
        raise BadInput(
            f"{line.title} has {pods} pods, which cannot share {counted(after, 'device')} evenly."
        )
    if has and before and has * pods < before and has * pods != after:
        raise BadInput(
            f"{line.title} has {has * pods} of the {before} devices that its flags ask for, so "
            "the others cannot be counted. Set 'gpus', or do not sweep the parallel sizes."
        )
    set_count(editor, after // pods)


def _limits(line: CommandLine) -> Iterator[tuple[str, int]]:
    """Yields what keeps the server to some devices and is never edited, each with their number."""
    start = " ".join(word.text for word in line.start)
    lists = {name: line.env.get(name) or "" for name in _DEVICE_LISTS}
    lists |= dict(re.findall(r"(--gpus)[ =]\S*?device=([\w,-]+)", start))
    for name, ids in lists.items():
        if re.match(r"\d|GPU-|MIG-", ids):
            yield name, len(ids.split(","))
    for number in re.findall(r"--gpus[ =](?:count=)?(\d{1,6})\b", start):
        yield "--gpus", int(number)
    if line.accelerators and not containers.accelerator_counts(line.container):
        yield "device_ids", line.accelerators


def set_count(editor: Editor, count: int) -> None:
    """Sets each pod's accelerators, where the file states a number."""
    line = editor.line
    for name, size in _limits(line):
        if size < count:
            raise BadInput(f"{line.title} needs {count} devices, and its {name} has {size}.")
    editor.others = _group(line)[1:]
    while next(_wrong_counts(editor.line, count), None):
        editor.step("the count of accelerators", partial(_with_count, count))
