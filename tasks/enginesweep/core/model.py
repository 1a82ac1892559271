"""A model, pinned to one commit, and where a sweep's inputs and results are kept."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from enginesweep.core.fields import Scalar, Section, Word
from enginesweep.core.model_shape import Shape

WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack")
NGC_TARGET = r"[\w][\w.-]*(/[\w][\w.-]*){1,2}(:[\w][\w.+-]*)?"
"""org/[team/]name[:version]"""


class Access(Section):
    """Which files of a repository, archive or NGC artifact count, and what opens it."""

    include: tuple[Word, ...] = ()
    """Patterns such as *.safetensors. Default: all files."""
    exclude: tuple[Word, ...] = ()
    credential: str | None = None
    """The environment variable with its token, or with the whole URL if that is signed.

    Default: what the Hub's client or `ngc` would use.
    """

    def admits(self, name: str) -> bool:
        """Tells whether the patterns allow a file, by its whole path or by its own name."""
        forms = (name, name.rpartition("/")[2])

        def among(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(form, pattern) for form in forms for pattern in patterns)

        return (not self.include or among(self.include)) and not among(self.exclude)


class Inputs(Section):
    """What `model` alone does not say."""

    type: Literal["huggingface_checkpoint", "trtllm_checkpoint"] | None = None
    """What the model must be. Default: whichever it is."""
    tokenizer: Word | None = None
    """A tokenizer to use in place of the model's own, named in any way that a model is."""
    tokenizer_access: Access | None = None
    """Default: the tokenizer's entry in `access`."""
    architecture: Word | None = None
    """An entry of the shapes table, for planning while the model's config.json is out of reach."""
    access: dict[str, Access] = {}
    """By Hub id (without a revision), URL or NGC reference."""

    def access_to(self, reference: str) -> Access:
        name = reference if "://" in reference else reference.partition("@")[0]
        return self.access.get(name, Access())


class Output(Access):
    """Where in the NGC private registry a run's results and its best engines are uploaded."""

    target: Annotated[str, Field(pattern=f"^{NGC_TARGET}$")] | None = None
    """org/[team/]name[:version]. Default: the sweep's name in NGC_CLI_ORG, and the run's id."""
    artifact_type: Literal["model", "resource"] = "model"


class Model(BaseModel):
    """Everything that a run knows of its model. None means unknown."""

    model_config = ConfigDict(frozen=True)

    id: str
    """The Hub id, a URL, an NGC reference, or the absolute path of a local folder or file."""
    commit: str | None = None
    """The Hub's commit, or `local-` and a digest of the files. None if the Hub is out of reach."""
    folder: str | None = None
    """Where a local model's files are."""
    files: tuple[str, ...] = ()
    architecture: str | None = None
    model_type: str | None = None
    shape: Shape | None = None
    context_tokens: int | None = None
    vocab_size: int | None = None
    gguf_type: str | None = None
    """What the header of a lone local GGUF says that it is, such as Q8_0."""
    tokenizer: "Model | None" = None
    """Where the tokenizer comes from, if not from the model. `files` includes its files."""
    access: Access = Access()
    trtllm_checkpoint: dict[str, Scalar] | None = None
    """For a TensorRT-LLM checkpoint, the options that it has fixed. Empty until it is read."""
    quantization: str | None = None
    """The algorithm of weights that come quantized, such as FP8."""
