"""What rows of candidates mean to the physics: devices, prices, loads and the roofline's setup."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.space import Candidate
from enginesweep.core.fields import Scalar
from enginesweep.core.hardware import Hardware
from enginesweep.core.metrics import LATENCIES
from enginesweep.core.model import Model
from enginesweep.core.model_shape import Shape
from enginesweep.core.option_roles import NUMBER_FORMATS, PARALLEL_SIZES
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.search.heuristic import meaning, roofline, vendors
from enginesweep.search.heuristic.coding import Coding, Ints, Lookup
from enginesweep.search.heuristic.meaning import Source
from enginesweep.search.heuristic.points import Points
from enginesweep.search.heuristic.roofline import UNLIMITED, Floats, Setup
from enginesweep.search.heuristic.traits import traits_of
from enginesweep.search.interface import SearchState

# What is not known gets typical figures, and a belief so wide that the first trial overrules them.
TYPICAL_SHAPE = Shape(
    layers=24, hidden=2048, heads=16, kv_heads=8, head_dim=128, ffn=5504, vocab=32000,
    params=1_200_000_000, active_params=1_200_000_000,
)  # fmt: skip
_TYPICAL_GB_S_AND_TFLOPS = {"cpu": (30, 0.3), "gpu": (1000, 150), "neuron": (400, 95)}
_TYPICAL_LINK_GB_S = 32
_UNLIMITED_BY_DEFAULT = (
    Role.BATCH_SIZE,
    Role.BATCH_SIZE_CAP,
    Role.STEP_TOKENS_CAP,
    Role.CUDA_GRAPH_BATCH_SIZE,
)
_USUAL_MEMORY_SHARE = 0.85
"""Of a server that has the option, where it is left unset."""
_USUAL_DRAFT_TOKENS = 3


def data_sheet(hardware: Hardware, model: Model, program: str) -> dict[str, float]:
    """Returns the roofline's figures of one device, with typical ones for the unknown."""
    gb_s, tflops = _TYPICAL_GB_S_AND_TFLOPS[hardware.family]
    memory_gib = hardware.memory_gib if model.shape else None
    return {
        "memory_bytes": memory_gib * 2**30 if memory_gib else UNLIMITED,
        "bytes_per_s": (hardware.bandwidth_gb_s or gb_s) * 1e9,
        "flops_16": hardware.tflops.get("bf16", tflops) * 1e12,
        "link_bytes_per_s": (hardware.link_gb_s or _TYPICAL_LINK_GB_S) * 1e9,
        "is_compiled": vendors.is_compiled(program),
        "is_other_vendor": vendors.is_other_vendor(hardware),
    }


class Layout(Coding):
    def __init__(self, state: SearchState, seen: Iterable[Candidate] = ()) -> None:
        super().__init__(state, seen)
        self.sweep, self.model = state.sweep, state.model
        self.shape = self.model.shape or TYPICAL_SHAPE
        self.hardware = list(state.hardware) or [Hardware(family="cpu")] * len(self.spaces)
        self.traits = traits_of(self)
        self._prompt_tokens = state.prompt_tokens

    def _by_role(self, role: Role, read: Callable[[int, Scalar], float]) -> Lookup:
        return self.lookup([sources.get(role, Source()) for sources in self.sources], read)

    @functools.cached_property
    def _figures(self) -> dict[str, Lookup]:
        def number(default: float) -> Callable[[int, Scalar], float]:
            return lambda _, value: meaning.number(value) or default

        def bits(_: int, value: Scalar) -> float:
            return (meaning.precision(value) or (0,))[0]

        def speedup(position: int, value: Scalar) -> float:
            found = meaning.precision(value) or meaning.precision(self.model.quantization)
            peaks = self.hardware[position].tflops
            known = found and found[1] in peaks and "bf16" in peaks
            return peaks[found[1]] / peaks["bf16"] if found and known else 1

        def devices(position: int, value: Scalar) -> float:
            is_stated = Role.DEVICES in self.sources[position]
            return meaning.number(value) or self.hardware[position].devices * is_stated

        def ranks(_: int, value: Scalar) -> float:
            return meaning.number(value) or (UNLIMITED if meaning.switch(value) else 1)

        def memory_share(position: int, value: Scalar) -> float:
            is_stated = Role.MEMORY_SHARE in self.sources[position]
            return meaning.number(value) or (_USUAL_MEMORY_SHARE if is_stated else 1)

        def speculates(position: int, value: Scalar) -> float:
            """Without an option for the method, the length of the drafts decides."""
            is_stated = Role.SPECULATION in self.sources[position]
            return meaning.speculates(value) if is_stated else math.nan

        defaults = {Role.TENSOR_PARALLEL: 0, Role.STEP_TOKENS: 8192.0}
        defaults |= dict.fromkeys((*PARALLEL_SIZES[1:], Role.KV_CACHE_SHARE), 1)
        defaults |= {Role.STREAM_INTERVAL: 1, Role.POSTPROCESS_WORKERS: 0}
        defaults |= dict.fromkeys((Role.DRAFT_STEPS, Role.DRAFT_TOKENS, Role.CONTEXT_LENGTH), 0)
        defaults |= dict.fromkeys(_UNLIMITED_BY_DEFAULT, UNLIMITED)
        reads = {role: number(default) for role, default in defaults.items()}
        reads |= dict.fromkeys(NUMBER_FORMATS, bits) | {Role.DEVICES: devices}
        reads |= {Role.MEMORY_SHARE: memory_share, Role.SPECULATION: speculates}
        reads |= dict.fromkeys((Role.ATTENTION_RANKS, Role.EXPERT_PARALLEL), ranks)
        reads[Role.ATTENTION_DATA_PARALLEL] = lambda _, value: meaning.switch(value) is True
        reads[Role.EAGER] = reads[Role.ATTENTION_DATA_PARALLEL]
        for role in (Role.CUDA_GRAPHS, Role.CUDA_GRAPH_PADDING):
            reads[role] = lambda _, value: meaning.switch(value) is not False
        lookups = {str(role): self._by_role(role, read) for role, read in reads.items()}
        return lookups | {
            "speedup": self._by_role(Role.WEIGHT_FORMAT, speedup),
            "draft model": self._by_role(Role.SPECULATION, lambda _, v: meaning.has_draft_model(v)),
            "draft length": self._by_role(Role.SPECULATION, lambda _, v: meaning.draft_tokens(v)),
        }

    @functools.cached_property
    def _sheets(self) -> dict[str, Floats]:
        pairs = zip(self.hardware, self.descriptions, strict=False)
        sheets = [data_sheet(hardware, self.model, own.program) for hardware, own in pairs]
        return {name: np.array([float(s[name]) for s in sheets]) for name in sheets[0]}

    def has_data_sheet(self, position: int) -> bool:
        hardware = self.hardware[position]
        return bool(self.model.shape and hardware.bandwidth_gb_s and "bf16" in hardware.tflops)

    def _tensor(self, rows: Ints) -> Floats:
        named, pipeline, data = (self._figures[role](rows) for role in PARALLEL_SIZES)
        stated = self._figures[Role.DEVICES](rows)
        return np.where(named > 0, named, np.maximum(stated / (pipeline * data), 1))

    def _attention_ranks(self, rows: Ints) -> Floats:
        return np.where(self._figures[Role.ATTENTION_DATA_PARALLEL](rows), self._tensor(rows), 1)

    def devices(self, rows: Ints) -> Floats:
        pipeline, data = (self._figures[role](rows) for role in PARALLEL_SIZES[1:])
        stated = self._figures[Role.DEVICES](rows)
        return np.where(stated > 0, stated, self._tensor(rows) * pipeline * data)

    def fits_machine(self, rows: Ints) -> NDArray[np.bool_]:
        most = [
            math.inf if space.hardware == "local" else hardware.max_devices or math.inf
            for space, hardware in zip(self.spaces, self.hardware, strict=True)
        ]
        return self.devices(rows) <= np.array(most)[rows[:, 0]]

    def usd_per_hour(self, rows: Ints) -> Floats:
        """Returns the price of one replica. Without a price, a device counts as a dollar."""
        devices = np.ceil(self.devices(rows)).astype(np.intp)
        kinds, back = np.unique(devices * len(self.spaces) + rows[:, 0], return_inverse=True)
        pairs = (divmod(kind, len(self.spaces)) for kind in kinds.tolist())
        prices = [self.hardware[space].usd_per_replica_hour(n) or n for n, space in pairs]
        return np.array(prices, dtype=float)[back]

    @functools.cached_property
    def _ladder(self) -> list[tuple[int, Callable[[Ints], Floats], float]]:
        """Every level of every workload: the workload, its users, and its rate."""

        def users(level: int | str) -> Callable[[Ints], Floats]:
            sources = [
                Source(option=level)
                if isinstance(level, str) and level in space.options
                else Source(
                    value=d.implied_settings.get(level) if isinstance(level, str) else level
                )
                for space, d in zip(self.spaces, self.descriptions, strict=True)
            ]
            stated = self.lookup(sources, lambda _, value: meaning.number(value) or 1)
            if isinstance(level, str):  # It names the batch size, and fills every rank's batch.
                return lambda rows: stated(rows) * self._attention_ranks(rows)
            return stated

        ladder = []
        for index, workload in enumerate(self.sweep.workloads):
            ladder += [(index, users(level), 0.0) for level in workload.concurrency or ()]
            if workload.is_auto:
                ladder.append((index, functools.partial(self.users_at_capacity, index), 0.0))
            elif workload.request_rate:
                levels = workload.levels({})
                ladder += [(index, users(one.requests), one.request_rate or 0) for one in levels]
        return ladder

    def users_at_capacity(self, workload: int, rows: Ints) -> Floats:
        """Returns the users whose throughput stands for a capacity: the most within the limits."""
        counts, size = 2.0 ** np.arange(11), 11 * len(rows)
        loads = np.tile(counts, len(rows)), np.zeros(size), np.zeros(size), np.zeros(size, np.intp)
        points = Points(np.repeat(rows, len(counts), axis=0), np.full(size, workload), *loads)
        figures = roofline.predict(
            self.shape, self.setup(points), roofline.Constants(), np.zeros(len(roofline.TERMS))
        )
        # Without a data sheet, predicted times say nothing of where the limits lie.
        has_sheet = np.array(list(map(self.has_data_sheet, range(len(self.spaces)))))
        is_known = has_sheet[points.rows[:, 0]]
        speeds = figures.tokens_per_s
        for name, bound in self.sweep.goal.limits.items():
            if (kind := name.partition("_")[0].replace("itl", "tpot")) in LATENCIES:
                speeds = np.where(
                    is_known & (1000 * getattr(figures, f"{kind}_s") > bound), 0, speeds
                )
        speeds = speeds.reshape(len(rows), len(counts))
        users: Floats = counts[(speeds >= 0.95 * speeds.max(axis=1, keepdims=True)).argmax(axis=1)]
        return users

    @property
    def level_workloads(self) -> Ints:
        return np.array([workload for workload, _, _ in self._ladder])

    def points(self, rows: Ints) -> Points:
        """Returns each row at every level, the levels changing fastest."""
        workloads, users, rates = zip(*self._ladder, strict=True)
        return Points(
            rows=np.repeat(rows, len(workloads), axis=0),
            workloads=np.tile(workloads, len(rows)),
            users=np.stack([lookup(rows) for lookup in users], axis=1).ravel(),
            request_rate=np.tile(rates, len(rows)),
            is_stale=np.zeros(len(rows) * len(workloads)),
            starts=np.zeros(len(rows) * len(workloads), dtype=np.intp),
        )

    def _static_tokens(self, rows: Ints, stated: Floats, needed: Floats) -> Floats:
        """Returns the length that requests are padded to, or 0 where they are not padded.

        That is the server's one length if it has one, and else the next power of two.
        """
        has_one_length = np.array([vendors.has_one_length(d.program) for d in self.descriptions])
        is_static = has_one_length | list(map(vendors.has_static_shapes, self.hardware))
        bucket = 2 ** np.ceil(np.log2(needed))
        tokens = np.where(has_one_length[rows[:, 0]] & (stated > 0), stated, bucket)
        return np.where(is_static[rows[:, 0]], tokens, 0)

    def setup(self, points: Points) -> Setup:
        rows, workloads = points.rows, self.sweep.workloads
        found = {name: lookup(rows) for name, lookup in self._figures.items()}
        sheet = {name: figures[rows[:, 0]] for name, figures in self._sheets.items()}
        gguf_bits = (meaning.precision(self.model.gguf_type) or (0,))[0]
        weight_bits, plain_bits, key_bits, value_bits = (found[role] for role in NUMBER_FORMATS)
        plain_bits = np.where(plain_bits > 0, plain_bits, 16)
        weight_bits = np.where(weight_bits > 0, weight_bits, gguf_bits or plain_bits)
        if own_bits := meaning.checkpoint_bits(self.model):
            weight_bits = np.full(len(rows), own_bits)
        key_bits = np.where(key_bits > 0, key_bits, plain_bits)
        inputs = [
            w.input_tokens.mean if w.input_tokens else self._prompt_tokens.get(str(w.name), 512)
            for w in workloads
        ]
        cached = [
            min(w.shared_prefix_tokens, n - 1) for w, n in zip(workloads, inputs, strict=True)
        ]
        outputs = [w.output_tokens.mean for w in workloads]
        has_graphs = found[Role.CUDA_GRAPHS] * (1 - found[Role.EAGER])
        tensor = self._tensor(rows)
        groups = np.minimum(found[Role.ATTENTION_RANKS], tensor)
        needed = np.add(inputs, outputs)[points.workloads]
        return Setup(
            **sheet,
            **_drafts(found),
            expert_ranks=np.minimum(
                found[Role.EXPERT_PARALLEL], np.minimum(tensor, self.shape.experts)
            ),
            static_tokens=self._static_tokens(rows, found[Role.CONTEXT_LENGTH], needed),
            pipeline=found[Role.PIPELINE_PARALLEL],
            data=found[Role.DATA_PARALLEL],
            batch=np.minimum(found[Role.BATCH_SIZE] / groups, found[Role.BATCH_SIZE_CAP]),
            step_tokens=np.minimum(found[Role.STEP_TOKENS] / groups, found[Role.STEP_TOKENS_CAP]),
            memory_share=np.minimum(found[Role.MEMORY_SHARE], 1),
            cache_share=np.minimum(found[Role.KV_CACHE_SHARE], 1),
            tensor=tensor,
            attention_ranks=np.maximum(self._attention_ranks(rows), groups),
            graph_batch=has_graphs * found[Role.CUDA_GRAPH_BATCH_SIZE],
            pads_graphs=found[Role.CUDA_GRAPH_PADDING],
            stream_interval=found[Role.STREAM_INTERVAL],
            postprocess_workers=found[Role.POSTPROCESS_WORKERS],
            weight_bits=weight_bits,
            cache_bits=(key_bits + np.where(value_bits > 0, value_bits, key_bits)) / 2,
            flops=sheet["flops_16"] * found["speedup"],
            input_tokens=np.array(inputs, dtype=float)[points.workloads],
            cached_tokens=np.array(cached, dtype=float)[points.workloads],
            output_tokens=np.array(outputs, dtype=float)[points.workloads],
            users=points.users,
            request_rate=points.request_rate,
        )


def _drafts(found: Mapping[str, Floats]) -> dict[str, Floats]:
    tokens = np.maximum(found[Role.DRAFT_TOKENS], found["draft length"])
    steps = np.where(found[Role.DRAFT_STEPS] > 0, found[Role.DRAFT_STEPS], tokens)
    is_on = np.where(np.isnan(found[Role.SPECULATION]), steps > 0, found[Role.SPECULATION])
    steps = np.where(steps > 0, steps, _USUAL_DRAFT_TOKENS) * is_on
    return {
        "draft_steps": steps,
        "draft_tokens": np.maximum(tokens, steps) * is_on,
        "has_draft_model": found["draft model"],
    }
