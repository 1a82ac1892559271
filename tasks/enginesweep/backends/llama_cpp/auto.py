"""How llama-cpp spells `options: auto`."""

from collections.abc import Iterator

from enginesweep.backends.interface import AutoOptions, Job
from enginesweep.backends.llama_cpp import slots, sources
from enginesweep.backends.llama_cpp.options import Choices
from enginesweep.core.auto_options import Advice, Offer, Offers, Suggestion
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole as Role

_K_BLOCK = 256
"""A K-quant of rows that are no multiple of this falls back to the older types."""
_CACHE_BLOCK = 32
_MOST_FILES = 4
_MOST_SLOTS_IN_UNKNOWN_MEMORY = 32


def _can_have(job: Job, quantization: str) -> bool:
    try:
        sources.choose(job.model, quantization, None)
    except sources.NoSource:
        return False
    return True


def _formats(job: Job) -> list[Scalar]:
    """Returns the types to try, from 16 bits to 4. Below that, few models pass the quality gate."""
    shape = job.model.shape
    groups = [["F16", "BF16"], ["Q8_0"], ["Q5_K_M", "Q6_K", "Q5_0"], ["Q4_K_M", "IQ4_XS"], ["Q4_0"]]
    if shape and shape.hidden % _K_BLOCK and not sources.ggufs(job.model):
        groups = [["F16"], ["Q8_0"], ["Q5_0"], ["Q4_0"]]
    found = (next((one for one in group if _can_have(job, one)), None) for group in groups)
    return list(filter(None, found))


def _weights(job: Job) -> Offers:
    if len(formats := _formats(job)) > 1:
        return {Role.WEIGHT_FORMAT: Offer("quantization", formats, "gguf")}
    # Files of other types, or several of one type: one for each number of bits, the widest first.
    by_bits = {sources.bits(name, job.model): name for name in sorted(sources.ggufs(job.model))}
    names = [by_bits[bits] for bits in sorted(by_bits, reverse=True)][:_MOST_FILES]
    names = names if len(names) > 1 else sorted(sources.ggufs(job.model))[:_MOST_FILES]
    return {Role.WEIGHT_FORMAT: Offer("gguf", names, "quantization")} if len(names) > 1 else {}


def _offers(job: Job) -> Offers:
    choices, shape = Choices.model_validate(job.options), job.model.shape
    has_blocks = shape is not None and shape.head_dim % _CACHE_BLOCK == 0
    steps = [512, 1024, 2048] if job.hardware.family == "gpu" else [128, 512]
    # A smaller batch_size is the limit of a step by itself.
    has_room = choices.batch_size >= Choices().ubatch_size
    most = slots.MOST if job.hardware.memory_gib else _MOST_SLOTS_IN_UNKNOWN_MEMORY
    return {
        **_weights(job),
        Role.KV_FORMAT: Offer("cache_type_k", ["f16", "q8_0"] if has_blocks else []),
        Role.BATCH_SIZE: Offer(
            "parallel",
            [1 << n for n in range(most.bit_length())],
            reserved_tokens=slots.ctx_size(job, choices) // choices.parallel,
        ),
        **({Role.STEP_TOKENS: Offer("ubatch_size", steps)} if has_room else {}),
    }


def _extras(job: Job, advice: Advice) -> Iterator[Suggestion]:
    if (keys := advice.get(Role.KV_FORMAT)) and keys.values:
        yield Suggestion("cache_type_v", ["{cache_type_k}"], "The fast kernels need both alike.")
    if job.hardware.family == "gpu":
        why = "Which is faster depends on the GPU and on the length of the prompts."
        yield Suggestion("flash_attn", ["on", "off"], why)
    choices = Choices.model_validate(job.options)
    if choices.ctx_size and Role.BATCH_SIZE in advice:
        each = choices.ctx_size // choices.parallel
        why = f"The slots share it, and each keeps the {each:,} tokens that it has today."
        yield Suggestion("ctx_size", [f"{{parallel * {each}}}"], why)


AUTO = AutoOptions(offers=_offers, extras=_extras)
