"""What `auto` goes by, and the figures that follow from it: the load, and what fits in memory."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from enginesweep.core.auto_options import Offers
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.workload import Workload
from enginesweep.core.fields import Scalar
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.search.heuristic import layout, meaning, roofline

GIB = 1 << 30
_GPU_MEMORY_SHARE = 0.92
"""What servers take of a GPU unless they are told otherwise."""
_BURST = 2
"""How many times the mean number of open requests Poisson arrivals are taken to reach."""


@dataclass(frozen=True)
class Situation:
    model: Model
    hardware: Hardware | None
    """None for `local` where the worker cannot be seen."""
    workloads: Sequence[Workload]
    goal: Goal
    prompt_tokens: Mapping[str, int]
    """The longest prompt of each workload."""
    longest_request_tokens: int
    offers: Offers
    given: Mapping[Role, Sequence[Scalar]]
    """The roles that the sweep file decides, with its values."""
    live: Mapping[Role, Scalar] | None
    """What the baseline names. None if the space has none."""
    checkpoints: Sequence[Model] = ()
    """Other checkpoints that the space tries."""
    has_real_text: bool = False
    """Whether no workload's prompts are random tokens."""

    def is_open(self, role: Role) -> bool:
        """Tells whether the backend has the role, and the sweep file leaves it to `auto`."""
        return role in self.offers and role not in self.given

    def has_limit(self, *latencies: str) -> bool:
        return any(name.startswith(latencies) for name in self.goal.limits)

    @property
    def is_gpu(self) -> bool:
        return self.hardware is not None and self.hardware.family == "gpu"

    @property
    def is_cpu(self) -> bool:
        return self.hardware is not None and self.hardware.family == "cpu"

    @property
    def wants_latency(self) -> bool:
        return self.goal.objective.endswith("latency")

    @property
    def batch_is_load(self) -> bool:
        """Whether a workload has as many users as each candidate's batch size."""
        return any(workload.named_levels for workload in self.workloads)

    @property
    def memory_bytes(self) -> float | None:
        """Of one device. None if it, or the size of the weights, is unknown."""
        memory_gib = self.hardware.memory_gib if self.hardware else None
        return memory_gib * GIB if memory_gib and self.weight_bytes() else None

    def weight_bytes(self, weight_format: Scalar = None) -> float:
        """Returns the size of the weights in a format, or 0 if that is unknown."""
        bits = (meaning.precision(weight_format or self.model.gguf_type) or (None,))[0]
        # A design that is not wholly understood still gives a better guess than none.
        guess = self.model.shape.params * (bits or 16) / 8 if self.model.shape else 0
        if self.model.is_quantized:
            guess *= (meaning.checkpoint_bits(self.model) or 16) / (bits or 16)
        return self.model.least_weight_bytes(bits) or guess

    def input_tokens(self, workload: Workload) -> int:
        lengths = workload.input_tokens
        return lengths.mean if lengths else self.prompt_tokens[str(workload.name)]

    def _setup(self, workload: Workload, tensor: int = 1, **figures: float) -> roofline.Setup:
        sheet = layout.data_sheet(self.hardware or Hardware(family="gpu"), self.model, "")
        ones = "pipeline data attention_ranks pads_graphs stream_interval memory_share cache_share"
        known = dict.fromkeys(ones.split(), 1.0) | sheet
        known |= dict.fromkeys(("batch", "step_tokens", "graph_batch"), 8192)
        known |= {"tensor": tensor, "weight_bits": 16, "cache_bits": 16, "flops": sheet["flops_16"]}
        known |= {"postprocess_workers": 0, "users": 1, "request_rate": 0}
        tokens = self.input_tokens(workload)
        known |= {
            "input_tokens": tokens,
            "cached_tokens": min(workload.shared_prefix_tokens, tokens - 1),
            "output_tokens": workload.output_tokens.mean,
        }
        return roofline.Setup(**{n: np.array([float(v)]) for n, v in (known | figures).items()})

    def _open_requests(self, workload: Workload) -> int:
        """Predicts the most open requests.

        It goes by Little's law, on the fewest devices that hold the weights as they come.
        """
        heaviest = workload.levels({})[-1]
        rate, most = heaviest.request_rate or 0, heaviest.requests
        tensor = math.ceil(1.25 * self.weight_bytes() / (self.memory_bytes or math.inf)) or 1
        bits = meaning.checkpoint_bits(self.model) or 16
        setup = self._setup(workload, tensor, users=most, request_rate=rate, weight_bits=bits)
        shape, uncorrected = self.model.shape or layout.TYPICAL_SHAPE, np.zeros(len(roofline.TERMS))
        running = roofline.predict(shape, setup, roofline.Constants(), uncorrected).running
        return min(math.ceil(_BURST * running[0]), most)

    @functools.cached_property
    def loads(self) -> list[tuple[Workload, int]]:
        """Each workload with the most requests that it has open. A named level is left out."""
        found = []
        for workload in self.workloads:
            if workload.request_rate:
                found.append((workload, self._open_requests(workload)))
            elif stated := [n for n in workload.concurrency or () if isinstance(n, int)]:
                found.append((workload, max(stated)))
        return found

    @property
    def users(self) -> int:
        """The most requests that any workload has open, or 0 if only the batch size says."""
        return max((users for _, users in self.loads), default=0)

    def free_bytes(self, weights: float, devices: int) -> float:
        """Returns what each device has left for the KV cache. Infinite if that is unknown."""
        if not self.memory_bytes:
            return math.inf
        setup = self._setup(self.workloads[0], memory_bytes=self.memory_bytes)
        usable = self.memory_bytes * (_GPU_MEMORY_SHARE if self.is_gpu else 1)
        return usable - weights / devices - float(roofline.reserve_bytes(setup)[0])

    def request_bytes(self, tokens: int, devices: int) -> float:
        """Returns a request's KV cache on each device, or 0 if the model's shape is unknown."""
        if not self.model.shape:
            return 0
        named = self.given.get(Role.KV_FORMAT, ())
        formats = map(meaning.precision, (*named, self.model.kv_cache_quantization))
        bits = min((found[0] for found in formats if found), default=16)
        figures = {"input_tokens": tokens, "cached_tokens": 0, "output_tokens": 0}
        setup = self._setup(self.workloads[0], devices, cache_bits=bits, **figures)
        return float(roofline.cache_bytes(self.model.shape, setup, np.ones(1))[0])

    def request_tokens(self, workload: Workload) -> int:
        """Returns the tokens for which one of the workload's requests takes room in the cache."""
        own = self.input_tokens(workload) + workload.output_tokens.mean
        batch = self.offers.get(Role.BATCH_SIZE)
        return (batch.reserved_tokens if batch else 0) or own - workload.shared_prefix_tokens

    def load_bytes(self, devices: int) -> float:
        """Returns the KV cache that the heaviest load takes on each device."""
        sizes = (n * self.request_bytes(self.request_tokens(w), devices) for w, n in self.loads)
        return max(sizes, default=0)

    def fits(self, weights: float, devices: int) -> bool:
        """Tells whether the devices hold the weights and the longest request."""
        longest = self.request_bytes(self.longest_request_tokens, devices)
        return self.free_bytes(weights, devices) > longest

    def fits_load(self, weights: float, devices: int) -> bool:
        return self.free_bytes(weights, devices) > self.load_bytes(devices)

    def capacity(self, weights: float, devices: int) -> float:
        """Returns how many requests of the longest workload the KV cache holds."""
        each = self.request_bytes(max(map(self.request_tokens, self.workloads)), devices)
        return max(self.free_bytes(weights, devices), 0) / each if each else math.inf
