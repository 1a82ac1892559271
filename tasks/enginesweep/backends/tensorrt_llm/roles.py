"""What the options of a tensorrt-llm space mean, in whichever spelling they are written."""

from enginesweep.backends.tensorrt_llm import options, yaml_options
from enginesweep.core.config.space import Space
from enginesweep.core.option_roles import DRAFTING, PRECISIONS, OptionRole, usual_role

_SERVE = {
    "context_parallel_size": OptionRole.DATA_PARALLEL,  # As cp_size, it multiplies the GPUs.
    "enable_chunked_context": OptionRole.CHUNKED_PREFILL,
    "cuda_graph_mode": OptionRole.CUDA_GRAPHS,
    "cuda_graph_max_batch_size": OptionRole.CUDA_GRAPH_BATCH_SIZE,
    "cuda_graph_padding": OptionRole.CUDA_GRAPH_PADDING,
    "stream_interval": OptionRole.STREAM_INTERVAL,
    "num_postprocess_workers": OptionRole.POSTPROCESS_WORKERS,
}


def _of_key(space: Space, name: str) -> OptionRole | None:
    """Returns the role of a YAML key.

    Its last word says little: speculative_config.max_batch_size is no batch size.
    """
    usual = yaml_options.usual_name(name)
    if usual != name or name in _SERVE:
        return _SERVE.get(usual) or usual_role(usual)
    points = (space.point(0) | {name: value} for value in space.grid.values[name])
    others = yaml_options.expanded({n: v for n, v in space.point(0).items() if n != name})
    keys = {name}.union(*(yaml_options.expanded(point).keys() - others.keys() for point in points))
    if any(usual_role(key) in PRECISIONS for key in keys):
        return OptionRole.OTHER_PRECISION
    return role if (role := usual_role(name)) in DRAFTING else None


def of(space: Space) -> dict[str, OptionRole | None]:
    roles: dict[str, OptionRole | None] = {"awq_block_size": OptionRole.QUANTIZATION_BLOCK}
    if options.recipe_of(space) == "serve":
        roles |= {name: role for name, role in _SERVE.items() if not yaml_options.is_key(name)}
        for name in filter(yaml_options.is_key, space.options):
            roles[yaml_options.usual_name(name)] = None  # Or its default would count.
            roles[name] = _of_key(space, name)
    else:
        roles["cuda_graph_mode"] = None  # An engine launches its kernels from C++, which is quick.
    return roles
