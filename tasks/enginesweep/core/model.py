"""A model, pinned to one commit, and where a sweep's inputs and results are kept."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from enginesweep.core.fields import Scalar, Section, Word
from enginesweep.core.model_shape import Shape

CHECKPOINT_OPTION = "model"
"""The option that names another checkpoint of a sweep's model, such as an FP8 repository."""
WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack")
NGC_TARGET = r"[\w][\w.-]*(/[\w][\w.-]*){1,2}(:[\w][\w.+-]*)?"
"""org/[team/]name[:version]"""
_NAMED_BITS = re.compile(r"(?:^w|int|fp|nf|float)([1-8])(?!\d)|(?<!\d)(\d)_?bit", re.IGNORECASE)
_LOADED_SHARE = 0.8
"""The least of a checkpoint with spare weights that a server is taken to load."""


def bits_in_name(name: str) -> int | None:
    """Returns the bits of a weight in a narrow format such as NVFP4, W4A8_AWQ or float8_e4m3fn."""
    return min((int("".join(digits)) for digits in _NAMED_BITS.findall(name)), default=None)


class Access(Section):
    """Which files of a repository, archive or NGC artifact count, and what opens it."""

    include: tuple[Word, ...] = ()
    """Only the files that match one of these patterns, such as `*.safetensors`, count. Default: all
    files."""
    exclude: tuple[Word, ...] = ()
    """The files that match one of these patterns are left out."""
    credential: str | None = None
    """The variable of this name holds the token, or the whole URL if that is signed. Default: what
    the Hub's client or `ngc` would use."""

    def admits(self, name: str) -> bool:
        """Tells whether the patterns allow a file, by its whole path or by its own name."""
        forms = (name, name.rpartition("/")[2])

        def among(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(form, pattern) for form in forms for pattern in patterns)

        return (not self.include or among(self.include)) and not among(self.exclude)


class Inputs(Section):
    """What `model` alone does not say."""

    type: Literal["huggingface_checkpoint", "trtllm_checkpoint"] | None = None
    """The model must be of this type. Default: whichever it is."""
    tokenizer: Word | None = None
    """This tokenizer is used in place of the model's own. It is named in any way that a model
    is."""
    tokenizer_access: Access | None = None
    """This section says which of the tokenizer's files count, and what opens them. Default: the
    tokenizer's entry in `access`."""
    architecture: Word | None = None
    """While the model's `config.json` is out of reach, a plan goes by this entry of `shapes.yaml`.
    Default: by the model's id."""
    access: dict[str, Access] = {}
    """For each Hub id (without a revision), URL or NGC reference, an entry says which files count
    and what opens them."""

    def access_to(self, reference: str) -> Access:
        name = reference if "://" in reference else reference.partition("@")[0]
        return self.access.get(name, Access())


class Output(Access):
    """Where in the NGC private registry a run's results and its best engines are uploaded."""

    target: Annotated[str, Field(pattern=f"^{NGC_TARGET}$")] | None = None
    """The upload goes to this `org/[team/]name[:version]` in the NGC private registry. Default: the
    sweep's name in `NGC_CLI_ORG`, with the run's id as the version."""
    artifact_type: Literal["model", "resource"] = "model"
    """NGC keeps the upload as this type of artifact."""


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
    weight_bits: float | None = None
    """Of the narrowest of those weights, without their scales."""
    kv_cache_quantization: str | None = None
    """The format that the checkpoint asks for its KV cache, such as FP8."""
    checkpoint_bytes: int | None = None
    """The size of its weights by the checkpoint's own account, with float32 counted as 16 bits."""
    has_spare_weights: bool = False
    """Whether that size may include what a server does not load, such as layers that draft."""

    @property
    def is_quantized(self) -> bool:
        return bool(self.quantization or self.weight_bits)

    def least_weight_bytes(self, quantized_to: float | None = None) -> float:
        """Returns the least memory that the weights take in a server, or 0 if that is unknown.

        `quantized_to` is the bits that a build gives weights that do not come quantized. Otherwise
        those are taken at 16 bits. The checkpoint's own size overrules what the config implies.
        """
        shape = self.shape if self.shape and self.shape.is_params_sure else None
        embedding = min(shape.vocab * shape.hidden, shape.params) if shape else 0
        bits = self.weight_bits or bits_in_name(self.quantization or "")
        bits = bits if self.is_quantized else 16
        least = (shape.params - embedding) * bits / 8 + 2 * embedding if shape and bits else 0
        if stored := self.checkpoint_bytes:
            loaded = stored * (_LOADED_SHARE if self.has_spare_weights else 1)
            least = min(stored, max(least, loaded))
        if self.is_quantized or not quantized_to:
            return least
        kept = min(2 * embedding, least)
        return (least - kept) * quantized_to / 16 + kept
