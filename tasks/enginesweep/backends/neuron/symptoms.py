"""What the Neuron compiler and runtime print when they fail, and what to do about it."""

from enginesweep.core.errors import FailureKind
from enginesweep.host.processes.root_cause import Symptoms

_SMALLER = "Lower batch_size or sequence_length, or raise tensor_parallel_size."
_KNOWN: tuple[tuple[FailureKind, str, str], ...] = (
    (
        "crashed",
        r"Got a cached failed neff",
        "This is a cached failure, from the cache repo or from a compile cache that the worker "
        "cannot clear. To have the compiler try again, delete that MODULE_ folder there.",
    ),
    (
        "unavailable",
        r"Another process must be compiling.*\Z",
        "If none is, delete the .lock file beside that one.",
    ),
    (
        "invalid",
        r"split_with_sizes expects",
        "The KV heads do not suit the cores. Choose a tensor_parallel_size that divides their "
        "number, or is a multiple of it.",
    ),
    ("invalid", r"vLLM is not installed", "Install optimum-neuron[neuronx,vllm]."),
    (
        "unavailable",
        r"NeuronCore\(s\) not available",
        "Another process holds the NeuronCores. neuron-ls shows which.",
    ),
    (
        "out_of_memory",
        r"NCC_EOOM00[12]|NCC_EVRF009",
        f"The compiler predicts that device memory would overflow. {_SMALLER}",
    ),
    (
        "out_of_memory",
        r"Failed to alloc(ate)? DEVICE memory|NRT_RESOURCE",
        f"Device memory is full. {_SMALLER}",
    ),
    (
        "out_of_memory",
        r"\[F137\]|neuronx-cc failed with -9|^Killed$|died with <Signals.SIGKILL|exit status 137",
        "The host's memory ran out, not the device's. Compile on a host with more.",
    ),
    (
        "invalid",
        r"NCC_EVRF007|NCC_EBVF030|NCC_EXTP004",
        f"The graph has too many instructions. {_SMALLER}",
    ),
    (
        "invalid",
        r"nrt_load_collectives|Unsupported topology",
        "This instance cannot load this tensor_parallel_size. Choose another of either.",
    ),
    (
        "invalid",
        r"than the number of available Neuron cores|Neuron cores but only",
        "The server sees too few NeuronCores. Give it more, or lower tensor_parallel_size.",
    ),
    (
        "invalid",
        r"generated with optimum-neuron version|of the neuronxcc compiler, but",
        "An engine loads only with the very versions that built it. Build and serve with one "
        "toolchain.",
    ),
    (
        "invalid",
        r"and cannot run on a|but the current instance type is",
        "The engine was compiled for another chip. Correct the space's hardware or target.",
    ),
    (
        "invalid",
        r"No cached version found for",
        "The server did not find the exported folder. If it runs in a container, mount the store "
        "at the same path.",
    ),
    ("crashed", r"\[F134\]", "The compiler crashed. Try another shape or compiler version."),
    (
        "invalid",
        r"invalid choice: 'neuron'",
        "optimum-cli has this command only with torch-neuronx. Install optimum-neuron[neuronx].",
    ),
    (
        "unavailable",
        r"^\S*GatedRepoError|^\S*RepositoryNotFoundError|trying to access a gated repo",
        "The Hub refused the toolchain. Set HF_TOKEN on the worker, and pass it to any container.",
    ),
    (
        "unavailable",
        r"^\S*ConnectionError|^\S*HfHubHTTPError: 5\d\d|^\S*HfHubHTTPError: 429",
        "The Hub is out of reach.",
    ),
)

SYMPTOMS: Symptoms = tuple((kind, pattern) for kind, pattern, _ in _KNOWN)
REMEDIES = {pattern: remedy for _, pattern, remedy in _KNOWN}
