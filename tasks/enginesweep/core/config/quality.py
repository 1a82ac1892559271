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
    contains: Word | None = None
    """Text that the answer must have, in any letter case."""


def _probe(value: Any) -> Any:
    return {"prompt": value} if isinstance(value, str) else value


class Quality(Section):
    """The gate that a trial must pass, however fast it is."""

    prompts: tuple[
        Annotated[Probe, BeforeValidator(_probe, json_schema_input_type=str | Probe)], ...
    ] = ()
    """Probes of your own, with short answers. They are also used to measure drift."""
    max_kl: Amount = 0.1
    """The most mean KL divergence from the reference, in nats a token."""
    min_agreement: Annotated[Number, Field(ge=0, le=1)] = 0.9
    """Without log-probabilities: the least share of next tokens that equal the reference's."""
    max_rouge_drop: Annotated[Number, Field(ge=0, le=1)] = 0.15
    """For TensorRT engines: the share of the unquantized model's ROUGE-1 that may be lost."""
    min_rouge1: Annotated[Number, Field(ge=0, le=100)] | None = None
    """For TensorRT engines: the least ROUGE-1. Default: 15 if there is no reference, else none."""
    chat_model: bool | None = None
    """Whether it must answer and then stop. Default: yes, unless it has no chat template."""
    evaluator: Arguments | None = None
    """A command that is given the server's {url} and its {served_name}, and must exit with 0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, word in enumerate(self.evaluator or ()):
            require_known(word, ("url", "served_name"), ("evaluator", index))
        return self
