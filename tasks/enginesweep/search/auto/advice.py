"""The values that are worth trying for each role that a backend offers.

The rules follow what published recipes set and what measured tables show, and lean towards one
value too many: the search spends few trials on a value that its physics expects to lose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from enginesweep.core.auto_options import Advice, Offer, Suggestion, power_of_two
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.core.plural import counted
from enginesweep.search.auto import parallelism
from enginesweep.search.auto.situation import GIB, Situation
from enginesweep.search.heuristic import meaning

_FEW_USERS = 32
"""Up to here a step mostly waits for memory, which leaves arithmetic for drafts and unpacking."""
_MANY_USERS = 256
_LEAST_BATCH = 16
_MOST_BATCH = 2048
_BATCHES_AS_LOAD = (8, 32, 128, 512)
_SHARED_DEVICE = 0.7
_CACHE_WORTH_HALVING = 0.2
"""Of the weights' size. Every step reads both."""


@dataclass(frozen=True)
class _Sizing:
    """What the other roles go by, once the formats and the numbers of devices are chosen."""

    weights: Sequence[float]
    """The bytes in each format."""
    devices: Sequence[int]
    is_cache_short: bool
    """Whether some candidate that fits has too little KV cache for the load."""


_Values = tuple[Sequence[Scalar], str]


def _weight_formats(s: Situation, offer: Offer) -> _Values:
    if s.model.is_quantized:
        return (), "The checkpoint is quantized already."
    if len(offer.values) < 2:
        lacks = "The device computes in no narrower format that this backend can make."
        return (), lacks if s.hardware else "The worker's devices are not known here."
    most = parallelism.possible_devices(s)[-1]
    fitting = [one for one in offer.values if s.fits(s.weight_bytes(one), most)]
    native = [one for one in fitting if (meaning.precision(one) or (0, "bf16"))[1] != "bf16"]
    if native and (s.batch_is_load or s.users > _FEW_USERS):  # Unpacking then costs too much.
        fitting = [one for one in fitting if one in native or one == offer.values[0]]
    why = "Fewer bits are quicker to read, and leave more room for the KV cache."
    if offer.values[0] not in fitting:
        widest = s.weight_bytes(offer.values[0]) / GIB
        why = f"In their widest format, the weights take {widest:.3g} GiB and do not fit."
    return fitting or offer.values[-1:], why


def _kv_formats(s: Situation, offer: Offer, z: _Sizing) -> _Values:
    if s.model.kv_cache_quantization:
        return (), "The checkpoint sets its own."
    if len(offer.values) < 2:
        return (), "The device is not known to have a narrower one."
    if not s.model.shape:
        return (), "The size of the model's KV cache is not known."
    if s.batch_is_load or z.is_cache_short:
        return offer.values, "The load can fill the KV cache, and half the bits hold twice as much."
    each = ((n, s.input_tokens(w) + w.output_tokens.mean) for w, n in s.loads)
    cache = max(users * s.request_bytes(tokens, 1) for users, tokens in each)
    if cache >= _CACHE_WORTH_HALVING * min(z.weights):
        return offer.values, f"Each step reads up to {cache / GIB:.3g} GiB of KV cache."
    return (), f"The load's {cache / GIB:.2g} GiB of KV cache are little beside the weights."


def _batch_sizes(s: Situation, offer: Offer, z: _Sizing) -> _Values:
    room = s.capacity(min(z.weights), z.devices[-1])
    cover = min(power_of_two(s.users), _MOST_BATCH)
    allowed = [int(str(n)) for n in offer.values] or [1 << n for n in range(12)]
    held = [n for n in allowed if n <= room] or allowed[:1]
    if s.batch_is_load:
        is_light = s.wants_latency or not s.is_gpu or offer.reserved_tokens
        ladder = [n for n in ((1, 4, 16, 64) if is_light else _BATCHES_AS_LOAD) if n in held]
        sizes = sorted({*ladder, min(held[-1], 2 * max(ladder, default=1), _BATCHES_AS_LOAD[-1])})
        return sizes, "A workload takes it for its users, so it climbs to what the KV cache holds."
    load = f"The load has {'about' if _has_rate(s) else 'up to'} {counted(s.users, 'request')} open"
    # A batch below the load makes requests queue, which the time for each token does not show.
    may_queue = s.goal.objective != "latency"
    if offer.reserved_tokens:
        sizes = [n for n in held if n <= cover][-3 if may_queue else -1 :]
        tight = s.capacity(min(z.weights), z.devices[0])
        if may_queue and tight < sizes[0]:
            sizes = [*[n for n in held if n <= tight][-1:], *sizes]
        return sizes, f"{load}, and each place takes its memory from the start."
    if not s.is_cpu and 2 * cover <= _LEAST_BATCH:
        return [_LEAST_BATCH], f"{load}, so a higher limit would change nothing."
    sizes = [cover, min(2 * cover, _MOST_BATCH)]
    if may_queue and cover > 1 and (z.is_cache_short or s.has_limit("tpot", "itl") or s.is_cpu):
        lower = cover // 2
        return sorted({lower, *sizes}), f"{load}. A lower limit queues some, and spares the rest."
    return sorted(set(sizes)), f"{load}. One limit just covers that, and one leaves room."


def _has_rate(s: Situation) -> bool:
    return any(workload.request_rate for workload in s.workloads)


def _step_tokens(s: Situation, offer: Offer, _: _Sizing) -> _Values:
    prompt = max(map(s.input_tokens, s.workloads))
    if offer.values:
        sizes = [int(str(n)) for n in offer.values]
    elif s.is_cpu:
        sizes = [512, 2048, 4096]
    else:
        sizes = [2048, 8192, 16384] if prompt >= 4096 else [2048, 4096, 8192]
        sizes = [1024, *sizes] if s.has_limit("tpot", "itl") else sizes
    at_once = prompt * (_BATCHES_AS_LOAD[-1] if s.batch_is_load else s.users) + s.users
    enough = next((n for n in sizes if n >= at_once), sizes[-1])
    # Each running request takes a token of every step.
    sizes = [n for n in sizes if 2 * power_of_two(s.users) <= n <= enough] or [enough]
    if len(sizes) == 1 and enough >= at_once:
        return (), f"All prompts of the load together are only {at_once - s.users:,} tokens."
    if len(sizes) == 1:
        return (
            sizes,
            f"No other size suits {counted(s.users, 'request')} with prompts of {prompt:,} tokens.",
        )
    why = "Larger steps start replies sooner, and smaller ones stall the others less."
    return sizes, f"Prompts have {prompt:,} tokens. {why}"


def _context(s: Situation, _: Offer, z: _Sizing) -> _Values:
    """Suggests a shorter context if the whole one does not fit.

    Some servers start only if their KV cache holds one request of the whole context.
    """
    weights = max((w for w in z.weights if s.fits(w, z.devices[-1])), default=min(z.weights))
    devices = next((n for n in z.devices if s.fits(weights, n)), z.devices[-1])
    # What is deployed keeps its length wherever that can be served at all.
    if s.live is not None:
        weights, devices = min(z.weights), z.devices[-1]
    free, whole = s.free_bytes(weights, devices), s.model.context_tokens
    if (
        not whole
        or s.request_bytes(whole, devices) <= free
        or Role.CONTEXT_LENGTH in (s.live or ())
    ):
        return (), ""
    if not s.fits(weights, devices):  # No length would help.
        return (), ""
    lengths = (1 << n for n in range(whole.bit_length()))
    fitting = max((n for n in lengths if s.request_bytes(n, devices) <= free / 2), default=0)
    why = f"The model's whole context of {whole:,} tokens does not fit, so longer requests fail."
    return [max(fitting, s.longest_request_tokens)], why


def _memory_share(s: Situation, offer: Offer, z: _Sizing) -> _Values:
    if (meaning.number((s.live or {}).get(Role.MEMORY_SHARE)) or 1) < _SHARED_DEVICE:
        return (), "So low a share suggests that something else runs on the device."
    if z.is_cache_short:
        return offer.values, "The load can fill the KV cache, so more memory serves more at once."
    return (), "The KV cache has room for the load." if s.memory_bytes and s.model.shape else ""


def _prefix_cache(s: Situation, offer: Offer, _: _Sizing) -> _Values:
    off, on = offer.values
    if shared := max(workload.shared_prefix_tokens for workload in s.workloads):
        return [on, off], f"Prompts share {shared:,} tokens, which a cache computes only once."
    if any(workload.prompts for workload in s.workloads):
        why = "It pays if your prompts share their beginnings, and costs a little if not."
        return [on, off], why
    return (), "No prompts share a prefix, so a trial could not show what it gains."


def _speculation(s: Situation, offer: Offer, _: _Sizing) -> _Values:
    if not s.has_real_text:
        return (), "Synthetic prompts cannot show what it gains on real text."
    lightest = [n for w in s.workloads for n in w.concurrency or () if isinstance(n, int)]
    users = min(lightest, default=s.users) if s.wants_latency else s.users
    if users > _FEW_USERS or (s.batch_is_load and not s.wants_latency):
        return (), "Under this load, drafts would take arithmetic that the batch needs."
    if len(offer.values) < 2 or not s.is_gpu:
        return (), "This backend has no way to draft for this model and device."
    return offer.values, "The prompts are real text, and a light load leaves time to check drafts."


def _front_end(s: Situation, offer: Offer, _: _Sizing) -> _Values:
    if s.users < _MANY_USERS and not (s.batch_is_load and s.is_gpu and not s.wants_latency):
        return (), ""
    return (
        offer.values,
        "With hundreds of streams, sending tokens can take longer than making them.",
    )


def _stream_interval(s: Situation, offer: Offer, z: _Sizing) -> _Values:
    return ((), "") if s.has_limit("itl") else _front_end(s, offer, z)


_RULES: dict[Role, Callable[[Situation, Offer, _Sizing], _Values]] = {
    Role.KV_FORMAT: _kv_formats,
    Role.BATCH_SIZE: _batch_sizes,
    Role.STEP_TOKENS: _step_tokens,
    Role.CONTEXT_LENGTH: _context,
    Role.MEMORY_SHARE: _memory_share,
    Role.KV_CACHE_SHARE: _memory_share,
    Role.PREFIX_CACHE: _prefix_cache,
    Role.SPECULATION: _speculation,
    Role.STREAM_INTERVAL: _stream_interval,
    Role.POSTPROCESS_WORKERS: _front_end,
}


def advise(s: Situation) -> Advice:
    """Returns a suggestion for each role that is open. One with no values says why it has none."""
    found: dict[Role, Suggestion] = {}
    formats = s.given.get(Role.WEIGHT_FORMAT) or [(s.live or {}).get(Role.WEIGHT_FORMAT)]
    if s.is_open(Role.WEIGHT_FORMAT):
        offer = s.offers[Role.WEIGHT_FORMAT]
        found[Role.WEIGHT_FORMAT] = Suggestion(offer.name, *_weight_formats(s, offer))
        formats = found[Role.WEIGHT_FORMAT].values or formats
    weights = [s.weight_bytes(one) for one in formats]
    weights += filter(None, (one.least_weight_bytes() for one in s.checkpoints))
    devices = parallelism.devices_to_try(s, weights)
    is_short = any(s.fits(w, n) and not s.fits_load(w, n) for w in weights for n in devices)
    sizing = _Sizing(weights, devices, is_short)
    found = {**parallelism.advise(s, devices, weights), **found}
    if tried := found.get(Role.WEIGHT_FORMAT):
        rules = parallelism.rules_of_fit(s, tried, found)
        found[Role.WEIGHT_FORMAT] = replace(tried, require=rules)
    for role, rule in _RULES.items():
        if s.is_open(role):
            found[role] = Suggestion(s.offers[role].name, *rule(s, s.offers[role], sizing))
    return found
