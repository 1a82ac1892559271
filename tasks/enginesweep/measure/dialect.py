"""Finds out how a server wants to be asked. OpenAI-compatible servers differ in the details."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from enginesweep.core.prompt import Form, Prompt
from enginesweep.measure.prompts import Prompts
from enginesweep.measure.stream import Sample, send

# Fields that fix a reply's length and get it counted. Strict servers refuse those they lack.
_EXTRAS = ("stream_options", "ignore_eos", "min_tokens", "skip_special_tokens")
_PROBE_TOKENS = 8
_TOP_TOKENS = 20
_AS_PROMPT = b'%b, "prompt": %b}'
_AS_MESSAGE = b'%b, "messages": [{"role": "user", "content": %b}]}'
_NOT_YET = (408, 425, 429, 502, 503, 504)


@dataclass(frozen=True)
class Dialect:
    address: str
    model: str
    form: Form
    extras: tuple[str, ...] = ()
    added_tokens: int = 0
    """What the server puts around a prompt: a start token, or a chat template."""
    spares_min_tokens: bool = False
    """Whether `min_tokens` is accepted but left out. It costs some samplers time at every step."""
    banned_tokens: tuple[int, ...] = ()
    """End tokens that `ignore_eos` does not silence on this server."""
    api_key: str | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        return f"{self.address}/v1/{'chat/' if self.form == 'chat' else ''}completions"

    def with_normal_stopping(self) -> "Dialect":
        return replace(self, extras=(), spares_min_tokens=False, banned_tokens=())

    def counting_only(self) -> "Dialect":
        """Returns one with normal stopping, whose tokens can still be counted."""
        kept = tuple(name for name in self.extras if name not in ("ignore_eos", "min_tokens"))
        return replace(self.with_normal_stopping(), extras=kept)

    def body(self, prompt: Prompt | bytes, output_tokens: int, **fields: object) -> bytes:
        """Returns a request. A prompt in bytes is a JSON value already, and is not read."""
        extras = {
            "stream_options": {"include_usage": True},
            "ignore_eos": True,
            "min_tokens": output_tokens,
            "skip_special_tokens": False,
            "logprobs": True if self.form == "chat" else _TOP_TOKENS,
        }
        body: dict[str, Any] = {name: extras[name] for name in self.extras} | fields
        if self.spares_min_tokens:
            del body["min_tokens"]
        if self.banned_tokens:
            body["logit_bias"] = dict.fromkeys(map(str, self.banned_tokens), -100)
        body |= {"model": self.model, "max_tokens": output_tokens, "temperature": 0, "stream": True}
        if body.get("logprobs") is True:
            body["top_logprobs"] = _TOP_TOKENS
        if isinstance(prompt, Mapping):
            body = {name: value for name, value in {**body, **prompt}.items() if value is not None}
            if "messages" in body:
                return json.dumps(body).encode()
            prompt = body.pop("prompt")
        value = prompt if isinstance(prompt, bytes) else json.dumps(prompt).encode()
        around = _AS_MESSAGE if self.form == "chat" else _AS_PROMPT
        return around % (json.dumps(body).encode()[:-1], value)


class NoCompletion(Exception):
    """The server gave no completion. It has not `refused` if it was busy, or did not answer."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample.error)
        self.http_status = sample.http_status
        self.refused = sample.http_status not in (None, *_NOT_YET)


async def negotiate(
    address: str, model: str, forms: Sequence[Form], prompts: Prompts, api_key: str | None = None
) -> Dialect:
    """The first form in which a real completion comes back, with every extra that is accepted."""
    failures: list[Sample] = []

    async def accepted(dialect: Dialect) -> Dialect | None:
        prompt = prompts.synthetic(_PROBE_TOKENS, as_ids=dialect.form == "ids")
        body = dialect.body(prompt, 4)
        sample = await send(dialect.url, body, Sample(_PROBE_TOKENS, 4), api_key=api_key)
        if sample.http_status in (401, *_NOT_YET):
            raise NoCompletion(sample)
        added = (sample.input_tokens or _PROBE_TOKENS) - _PROBE_TOKENS
        # Without a template, more than a start token and a space is drift, not to be made up for.
        drifts = dialect.form != "chat" and abs(added) > 2
        if not sample.error and drifts and dialect.form == "ids":
            sample.error = "the token ids were not taken for tokens"
        if sample.error:
            failures.append(sample)
            return None
        return replace(
            dialect,
            added_tokens=0 if drifts else max(0, added),
            spares_min_tokens={"ignore_eos", "min_tokens"} <= {*dialect.extras},
        )

    for form in forms:
        if form == "ids" and not prompts.lexicon.ids:
            continue
        bare = Dialect(address, model, form, api_key=api_key)
        if dialect := await accepted(replace(bare, extras=_EXTRAS)):
            return dialect
        # A bare request may end at once with no text, so each extra gets its chance regardless.
        best = await accepted(bare)
        for name in _EXTRAS:
            best = await accepted(replace(bare, extras=(*(best or bare).extras, name))) or best
        # A server that became ready in between has only seemed to refuse the extras.
        if best:
            return await accepted(replace(bare, extras=_EXTRAS)) or best
    raise NoCompletion(min(failures, key=lambda sample: sample.http_status == 404))
