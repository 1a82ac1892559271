"""What `options: auto` needs to know of any server whose flags are its options."""

from collections.abc import Callable, Iterable

from enginesweep.backends.interface import AutoOptions, Job
from enginesweep.backends.server_flags.syntax import Syntax
from enginesweep.core.auto_options import Advice, Offers, Suggestion
from enginesweep.core.config.space import Options, Space


def stated(syntax: Syntax, job: Job) -> Options:
    """Returns all flags that are set before `auto` chooses: the `args` and the job's options."""
    return syntax.args_of(job.space) | job.options


def auto_options(
    syntax: Syntax,
    offers: Callable[[Job], Offers],
    extras: Callable[[Job, Advice], Iterable[Suggestion]],
) -> AutoOptions:
    def usual_names(_: Space, chosen: Options) -> Options:
        return {syntax.option(name): value for name, value in chosen.items()}

    return AutoOptions(offers, extras, usual_names, lambda job: syntax.args_of(job.space))


def has_fp8(job: Job) -> bool:
    """Tells whether the GPU computes in FP8, as they do from Ada on."""
    return (job.hardware.compute_capability or 0) >= 89


def is_hybrid(job: Job) -> bool:
    """Tells whether some layers keep a recurrent state, which a rejected draft would spoil."""
    shape = job.model.shape
    return shape is not None and sum(own.layers for own in shape.cache_layers) < shape.layers
