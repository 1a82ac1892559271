"""The settings of the quality gate."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from enginesweep.core.fields import Amount, Arguments, Number, Section, Word
from enginesweep.core.placeholders import require_known

ANSWER_TOKENS = 48
"""The cap on a probe's answer."""
SHORT_PROBE_TOKENS = 128
"""Room for a short probe in a chat template."""


class Probe(Section):
    """A prompt of your own."""

    prompt: Annotated[Word, Field(min_length=1)]
    """The server is asked this."""
    contains: Word | None = None
    """The answer must have this text, in any letter case."""


def _probe(value: Any) -> Any:
    return {"prompt": value} if isinstance(value, str) else value


class Quality(Section):
    """The gate that a trial must pass, however fast it is."""

    prompts: tuple[
        Annotated[Probe, BeforeValidator(_probe, json_schema_input_type=str | Probe)], ...
    ] = ()
    """These probes of your own should have short answers. They are also used to measure drift."""
    max_kl: Amount = 0.1
    """The mean KL divergence from the reference may be at most this many nats a token."""
    min_agreement: Annotated[Number, Field(ge=0, le=1)] = 0.9
    """If a server gives no log-probabilities, at least this share of its next tokens must equal the
    reference's."""
    max_rouge_drop: Annotated[Number, Field(ge=0, le=1)] = 0.15
    """A compiled TensorRT-LLM engine may lose this share of the reference's ROUGE-1."""
    min_rouge1: Annotated[Number, Field(ge=0, le=100)] | None = None
    """A compiled TensorRT-LLM engine must reach this ROUGE-1. Default: 15 without a reference, else
    none."""
    chat_model: bool | None = None
    """The model must answer and then stop. Default: `true` on the chat route, unless the chat
    template is missing, is inside a GGUF, or has the model think first."""
    evaluator: Arguments | None = None
    """This command runs in the sweep file's folder, and must exit with 0. `{url}` is the server's
    address without `/v1`, and `{served_name}` its model's name. `OPENAI_API_KEY` has the server's
    API key, if there is one."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, word in enumerate(self.evaluator or ()):
            require_known(word, ("url", "served_name"), ("evaluator", index))
        return self
