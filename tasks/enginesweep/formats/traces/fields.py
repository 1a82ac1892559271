"""What the fields of request logs are called, in the formats that are known."""

import functools
import re

_NAMES = {
    # Mooncake and AIPerf, Azure, BurstGPT, the OpenAI API, and others' usual names.
    "time": "timestamp created created_at time ts arrival_time arrived_at request_time start_time "
    "received_at datetime",
    "input_tokens": "input_length context_tokens request_tokens prompt_tokens input_tokens "
    "input_len prompt_len num_prefill_tokens",
    "output_tokens": "output_length generated_tokens response_tokens completion_tokens "
    "output_tokens output_len num_decode_tokens",
    "max_tokens": "max_completion_tokens max_tokens",
    "hash_ids": "hash_ids",
    "session": "session_id conversation_id thread_id",
    "delay_ms": "delay",
    "request": "body request request_body payload extra extra_body",
    "response": "response usage",
    "prompt": "prompt text text_input",
    "messages": "messages",
    "turns": "conversations conversation",
    "reply": "reply completion",
    "error": "error",
    "route": "url endpoint",
    # They say how the request travelled, and not what it asked for.
    "transport": "method stream stream_options format_version",
}
GRAMMARS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs")
SENT = (
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
    *("response_format", *GRAMMARS, "stop", "seed", "logit_bias", "logprobs", "top_logprobs"),
    *("temperature", "top_p", "top_k", "min_p"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
    *(
        "reasoning_effort",
        "chat_template_kwargs",
        "add_generation_prompt",
        "continue_final_message",
    ),
)
"""The fields that go to the server as they are."""
OF_MOONCAKE = {"input_length", "output_length", "hash_ids", "text_input", "payload", "delay"}
"""A log with any of these has its times in milliseconds."""
OF_BURSTGPT = {"Request tokens", "Response tokens"}
"""A log with one of these has them in seconds."""
UNIT_IN_NAME = re.compile(r"[\s_(\[](s|ms|us|ns)(?:ec(?:ond)?s?)?[)\]]?$", re.IGNORECASE)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_ROLES = {_plain(name): role for role, names in _NAMES.items() for name in names.split()}


_RANKS = {name: rank for rank, name in enumerate(_ROLES)}
OTHER_ROUTE = re.compile(r"(^|/v\d+)/(embeddings|rerank|moderations|score|(audio|images)/\w+)$")


@functools.lru_cache(maxsize=1024)
def rank_of(name: str) -> int:
    """Returns a field's rank. Of two fields with the same role, the lower rank wins."""
    return _RANKS.get(_plain(name), len(_RANKS))


@functools.lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    """Returns what a field of this name holds, in any case and with any separators."""
    is_time = _ROLES.get(_plain(UNIT_IN_NAME.sub("", name))) == "time"
    return "time" if is_time else _ROLES.get(_plain(name))
