"""Memory, prefill and decode, from a model's shape, a data sheet and a workload alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.model_shape import Shape

Floats = NDArray[np.float64]

TERMS = (
    "all", "weights", "math", "cache", "prefill", "launch", "host", "sync", "burst", "room",
    "drafts", "decode", "reserve",
)  # fmt: skip
"""The parts of the model that trials correct, each by a factor. `decode` is a whole step, and
`drafts` the odds that a drafted token is refused."""

UNLIMITED = 1e18

_RESERVE_SHARE = 0.05
_RESERVE_BYTES = 1e9
_CACHE_SHARPNESS = 12
_LEAST_FREE_SHARE = 0.002
# These are assumed, and give a knob's direction more than its size.
_EAGER_LAUNCHES = 8
"""How many times as long the host takes to launch a step's kernels without a CUDA graph."""
_ACCEPTED, _ACCEPTED_LOOKUPS = 0.6, 0.25
"""The chance that a drafted token is accepted, if a model has made it and if it is looked up."""
_NARROW_EXPERT = 64
"""The width at which a device's slice of an expert runs at half the speed."""
_DENSE_GRAPHS = 32
"""Up to this batch size each has a graph of its own. Above it, few do unless batches are padded."""
_FRONT_END_SHARE = 0.3
"""Of the host's time for a request, what goes into making and sending its events."""


@dataclass(frozen=True)
class Constants:
    """How near to its data sheet a server comes. `benchmarks/search_validate.py` checks them."""

    weights_share: float = 0.8
    """Of peak bandwidth, as is the next."""
    cache_share: float = 0.6
    math_share: float = 0.5
    """Of peak arithmetic."""
    link_share: float = 0.6
    narrowing: float = 0.8
    """Half the bits take 0.5 to this power of the time, for they have to be unpacked."""
    launch_s: float = 50e-6
    """For each layer of a step."""
    host_s: float = 30e-6
    """For each request in a step: sampling, scheduling and streaming."""
    sync_s: float = 6e-6
    """For each all-reduce and doubling of the devices."""
    burst: float = 0.05
    """The share of the other users whose prompts are ahead of a new one."""
    compiled: float = 0.87
    """The time that an engine compiled ahead takes, against one that is not."""
    other_vendor: float = 1.4
    """The time that kernels take outside CUDA, for which most were written first."""


@dataclass(frozen=True)
class Setup:
    """Candidates at load levels, as arrays of one length. Hardware figures are of one device."""

    tensor: Floats
    pipeline: Floats
    data: Floats
    attention_ranks: Floats
    """`tensor` with attention data parallelism, else 1. `batch` and `step_tokens` are of each."""
    batch: Floats
    step_tokens: Floats
    graph_batch: Floats
    """The largest batch that runs as a CUDA graph."""
    pads_graphs: Floats
    stream_interval: Floats
    postprocess_workers: Floats
    weight_bits: Floats
    cache_bits: Floats
    memory_share: Floats
    cache_share: Floats
    memory_bytes: Floats
    bytes_per_s: Floats
    flops: Floats
    """In the unit that the weights' format uses."""
    flops_16: Floats
    link_bytes_per_s: Floats
    is_compiled: Floats
    is_other_vendor: Floats
    input_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    users: Floats
    """For arrivals at a rate, the most that can pile up."""
    request_rate: Floats
    """0 for a closed loop."""
    expert_ranks: Floats = field(default_factory=lambda: np.ones(1))
    """Among how many groups of the `tensor` devices the experts are divided."""
    draft_steps: Floats = field(default_factory=lambda: np.zeros(1))
    """0 without speculation, as is the next."""
    draft_tokens: Floats = field(default_factory=lambda: np.zeros(1))
    has_draft_model: Floats = field(default_factory=lambda: np.zeros(1))
    static_tokens: Floats = field(default_factory=lambda: np.zeros(1))
    """On Neuron, the length that every request is padded to. Elsewhere 0."""

    @property
    def most_requests(self) -> Floats:
        return self.batch * self.pipeline * self.data * self.attention_ranks


@dataclass(frozen=True)
class Figures:
    tpot_s: Floats
    ttft_s: Floats
    e2e_s: Floats
    tokens_per_s: Floats
    running: Floats
    """Requests that are served at once."""
    cache_tokens: Floats
    """The tokens that the whole server's KV cache holds."""


def weight_bytes(shape: Shape, setup: Setup) -> Floats:
    """Returns the size of the weights on each device."""
    held = shape.params + _copied_params(shape, setup)
    return held * setup.weight_bits / 8 / (setup.tensor * setup.pipeline)


def _copied_params(shape: Shape, setup: Setup) -> Floats:
    """Each attention rank has all weights but the routed experts for itself."""
    return (shape.params - shape.expert_params) * (setup.attention_ranks - 1)


def _request_bytes(shape: Shape, setup: Setup, tokens: Floats) -> Floats:
    """A request's KV cache, as the mean of the devices. Heads cannot be split, so are copied."""
    numbers: Floats = np.zeros(1)
    for own in shape.cache_layers:
        heads = np.maximum(own.kv_heads / setup.tensor, 1 / setup.attention_ranks)
        kept = np.minimum(tokens, own.window or np.inf)
        numbers = numbers + 2 * own.layers * heads * own.head_dim * kept
    return numbers * setup.cache_bits / 8 / setup.pipeline


def reserve_bytes(setup: Setup) -> Floats:
    """Returns the memory that the runtime and the activations take."""
    return _RESERVE_BYTES + _RESERVE_SHARE * setup.memory_bytes


def cache_bytes(shape: Shape, setup: Setup, requests: Floats) -> Floats:
    """Returns the size of so many requests' KV cache on each device."""
    return requests / setup.data * _request_bytes(shape, setup, _kept_tokens(setup))


def _kept_tokens(s: Setup) -> Floats:
    return np.maximum(s.input_tokens - s.cached_tokens + s.output_tokens, s.static_tokens)


def with_padding(setup: Setup, requests: Floats) -> Floats:
    """Returns the requests that take room and time. A Neuron engine always runs its whole batch."""
    is_padded = (setup.static_tokens > 0) & (setup.batch < UNLIMITED)
    return np.where(is_padded, setup.most_requests, requests)


def _soft_min(a: Floats, b: Floats, sharpness: float) -> Floats:
    """With a slope on both sides of the corner, so that a correction can cross it."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low / (1 + (low / high) ** sharpness) ** (1 / sharpness)


def _eager_share(s: Setup, rank_batch: Floats) -> Floats:
    """The share of the steps that run without a CUDA graph."""
    has_size = np.where(s.pads_graphs > 0, 1, np.minimum(_DENSE_GRAPHS / rank_batch, 1))
    # The batch varies from step to step, so the graphs' limit is no sharp edge.
    with_graph: Floats = has_size * np.clip(5 * s.graph_batch / rank_batch - 4, 0, 1)
    return 1 - with_graph


def _tokens_per_step(s: Setup, refusals: Floats) -> Floats:
    """One token, and the drafted ones up to the first that is refused. A tree has more tries."""
    usual = np.where(s.has_draft_model > 0, _ACCEPTED, _ACCEPTED_LOOKUPS)
    width = np.maximum(s.draft_tokens / np.maximum(s.draft_steps, 1), 1)
    accepted = 1 / (1 + refusals * (1 / usual - 1) / width ** (1 / 3))
    tokens: Floats = (1 - accepted ** (s.draft_steps + 1)) / (1 - accepted)
    return tokens


def _expert_time(shape: Shape, s: Setup, tokens: Floats) -> tuple[Floats, Floats]:
    """The share of the experts that a step reads, and their time against even slices of each.

    Whole experts on a device are wider, and so more efficient. But a step then waits for the
    device on which most are chosen, which counts while a batch chooses only a few.
    """
    touched = 1 - (1 - shape.experts_per_token / shape.experts) ** tokens
    each = touched * shape.experts / s.expert_ranks
    busiest = 1 + np.sqrt(2 * np.log(s.expert_ranks) * (1 - touched) / each)
    narrow = _NARROW_EXPERT * s.tensor / shape.ffn
    return touched, np.minimum(busiest, s.expert_ranks) * (1 + narrow / s.expert_ranks) / (
        1 + narrow
    )


def _closed_loop(
    shape: Shape, s: Setup, c: Constants, factor: Mapping[str, Floats], users: Floats
) -> Figures:
    free = s.memory_bytes * s.memory_share - weight_bytes(shape, s)
    free = free - reserve_bytes(s) * factor["reserve"]
    # A server that has started has some cache, whatever the estimate says.
    free = (free + np.hypot(free, 2 * _LEAST_FREE_SHARE * s.memory_bytes)) / 2
    room = free * s.cache_share / cache_bytes(shape, s, np.ones(1)) * factor["room"]
    admitted = np.minimum(users, s.most_requests)
    running = _soft_min(admitted, np.maximum(room, 1), _CACHE_SHARPNESS)
    batch = np.maximum(running / (s.pipeline * s.data), 1)
    rank_batch = np.maximum(batch / s.attention_ranks, 1)
    busy_ranks = batch / rank_batch
    padding = np.maximum(with_padding(s, running) / running, 1)
    step_tokens = batch * padding * (1 + s.draft_tokens)

    slowness = factor["all"] * c.compiled**s.is_compiled
    kernels = slowness * c.other_vendor**s.is_other_vendor
    touched, expert_time = _expert_time(shape, s, step_tokens)
    read = shape.params - shape.expert_params * (1 - touched * expert_time)
    read_bytes = (read + _copied_params(shape, s)) * 2 * (s.weight_bits / 16) ** c.narrowing
    read_per_s = s.tensor * s.bytes_per_s * c.weights_share
    weights_s = read_bytes / read_per_s * factor["weights"]
    flops = s.flops_16 * (s.flops / s.flops_16) ** c.narrowing * s.tensor * c.math_share
    token_s = 2 * shape.active_params / flops
    math_s = token_s * step_tokens * factor["math"]
    context = np.maximum(s.input_tokens + s.output_tokens / 2, s.static_tokens)
    cached = rank_batch * padding * s.attention_ranks * _request_bytes(shape, s, context)
    cache_s = cached * s.pipeline / s.bytes_per_s
    cache_s = cache_s / c.cache_share * factor["cache"]
    # Attention ranks exchange tokens only around the experts.
    reduces = shape.layers * np.where(s.attention_ranks > 1, shape.experts > 1, 2)
    exchanged = reduces * 2 * shape.hidden * 2 * (1 - 1 / s.tensor)
    link_s = exchanged / (s.link_bytes_per_s * c.link_share)
    sync_s = reduces * c.sync_s * np.log2(s.tensor) + 20 * c.sync_s * (s.pipeline - 1)
    events = 1 / (s.stream_interval * (1 + s.postprocess_workers))
    host_s = c.host_s * (1 - _FRONT_END_SHARE + _FRONT_END_SHARE * events)
    launch_s = slowness * c.launch_s * factor["launch"]
    device_s = kernels * (np.hypot(weights_s, math_s) + cache_s) + shape.layers * launch_s
    device_s = device_s + slowness * (sync_s + step_tokens * link_s) * factor["sync"]
    # Without a graph the host launches kernels while the device works, and the slower one counts.
    eager_s = (device_s**4 + (shape.layers * launch_s * _EAGER_LAUNCHES) ** 4) ** 0.25
    device_s = device_s + _eager_share(s, rank_batch) * (eager_s - device_s)
    # A draft model is about one layer and the output head, in 16 bits, and runs for each token.
    draft_bytes = 2 * (shape.active_params / shape.layers + shape.vocab * shape.hidden)
    draft_s = s.has_draft_model * s.draft_steps * (kernels * draft_bytes / read_per_s + launch_s)
    requests_s = slowness * rank_batch * s.pipeline * host_s * factor["host"]
    step_s = (device_s + draft_s + requests_s * (1 + (s.draft_steps > 0))) * factor["decode"]

    fresh = np.maximum(s.input_tokens - s.cached_tokens, s.static_tokens)
    spans = (o.layers * np.minimum(s.input_tokens, o.window or np.inf) for o in shape.cache_layers)
    attention = 2 * shape.heads * shape.head_dim * sum(spans, np.zeros(1))
    attention_s = attention / (s.flops_16 * s.tensor * c.math_share)
    # A prompt has one attention rank, and ranks that have none wait for it.
    alone_s = attention_s + 2 * (shape.params - shape.expert_params) / flops
    idle_s = alone_s * (s.attention_ranks / busy_ranks - 1)
    prompt_token_s = kernels * (token_s + attention_s + idle_s) + slowness * link_s
    prefill_s = fresh * prompt_token_s * factor["prefill"]
    # Every prompt holds up all that decode. Stages of a pipeline never overlap perfectly.
    decode_s = step_s / _tokens_per_step(s, factor["drafts"])
    tpot_s = (decode_s + prefill_s * (batch - 1) / s.output_tokens) * s.pipeline**0.1
    # Prompts that share a step end together, and one that needs several steps waits for each.
    sharing = np.clip(s.step_tokens / fresh * (s.static_tokens == 0), 1, rank_batch) * busy_ranks
    steps = 1 + np.maximum(fresh / s.step_tokens, 1)
    # The shorter the replies, the more of the users are at their prompts at any moment.
    ahead = (batch - 1) * c.burst * np.sqrt(1024 / s.output_tokens) * factor["burst"]
    first_s = prefill_s * ((1 + sharing) / 2 + ahead) + steps * step_s
    served_s = first_s + tpot_s * (s.output_tokens - 1)
    e2e_s = served_s * users / running
    # A server takes only as many prompts as it can get through, however many wait.
    most_per_s = s.pipeline * s.data / prefill_s
    tokens_per_s = np.minimum(running / served_s, most_per_s) * s.output_tokens
    ttft_s = first_s + e2e_s - served_s
    return Figures(tpot_s, ttft_s, e2e_s, tokens_per_s, running, room * _kept_tokens(s))


def predict(shape: Shape, setup: Setup, constants: Constants, corrections: Floats) -> Figures:
    """Predicts the figures. `corrections` has a log factor for each of TERMS on its first axis."""
    factor = dict(zip(TERMS, np.exp(corrections), strict=True))
    full = _closed_loop(shape, setup, constants, factor, setup.users)
    if not setup.request_rate.any():
        return full
    # Little's law, with a request's time taken to grow evenly with the number that are running.
    rate, is_open = setup.request_rate, setup.request_rate > 0
    alone_s = _closed_loop(shape, setup, constants, factor, np.ones(1)).e2e_s
    served_s = full.e2e_s * full.running / setup.users
    slope_s = (served_s - alone_s) / np.maximum(full.running - 1, 1)
    others = rate * alone_s / np.maximum(1 - rate * slope_s, 1e-6)
    users = np.where(is_open & (others < full.running), 1 + others, setup.users)
    found = _closed_loop(shape, setup, constants, factor, users)
    offered = np.minimum(rate * setup.output_tokens, full.tokens_per_s)
    tokens_per_s = np.where(is_open, offered, found.tokens_per_s)
    return replace(found, tokens_per_s=tokens_per_s)
