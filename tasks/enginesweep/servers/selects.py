"""Picks one of the things in a file by the names that a server's `select` gives."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field
from ruamel.yaml.nodes import Node

from enginesweep.core.fields import Integer, Section, Word, as_text
from enginesweep.servers.edit_tree import spell
from enginesweep.servers.manifest import nodes
from enginesweep.servers.trees import Document

MOST_CHOICES = 12
"""How many choices for `select` an error lists."""

_Position = Annotated[Integer, Field(ge=1)]


class DocumentSelect(Section):
    """Only as much as tells a YAML document from the others."""

    kind: Word | None = None
    """The object has this kind."""
    name: Word | None = None
    """The object has this name. In a `manifest`, it may also be that of a Compose service or of a
    production-stack model."""
    namespace: Word | None = None
    """The object is in this namespace."""
    document: _Position | None = None
    """The document has this position in the file, from 1."""

    def names(self) -> dict[str, str]:
        return {key: as_text(value) for key, value in self.model_dump(exclude_none=True).items()}

    def matches(self, place: Mapping[str, str]) -> bool:
        return all(place.get(key) == name for key, name in self.names().items())


class Select(DocumentSelect):
    """Only as much as tells a command line from the others."""

    container: Word | None = None
    """The container has this name. In Helm values other than production-stack's, it is the
    mapping's dotted key."""
    role: Word | None = None
    """The pod has this part in its workload: `leader`, `worker`, `head`, `prefill`, `predictor`,
    `transformer` or `explainer`."""
    command: _Position | None = None
    """The command has this position among the servers that one script starts, from 1."""


def names_of(document: Document, root: Node | None) -> dict[str, str]:
    """Returns all that a `DocumentSelect` can name of a document."""
    paths = {"kind": ["kind"], "name": ["metadata", "name"], "namespace": ["metadata", "namespace"]}
    names = {
        key: name for key, path in paths.items() if (name := nodes.text(nodes.at(root, *path)))
    }
    return names | {"document": str(document.number)}


def written(select: Mapping[str, str]) -> str:
    """Returns a `select` as it goes into a sweep file."""
    pairs = (
        f"{key}: {name if key in ('document', 'command') else spell(name, False)}"
        for key, name in select.items()
    )
    return f"{{{', '.join(pairs)}}}"
