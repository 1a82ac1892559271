"""`vllm`, with some of the flags of 0.32 and the scripted server behind them.

Its parser, its help, its two log lines and `cache_config_info` have the forms of vLLM's own.
tests/e2e/test_vllm.py holds its flags against the real program's. A step takes 40 ms divided by
`--max-num-seqs`. STANDIN_VLLM is JSON: `version`, `overrides` of the settings in force, `calls`
(a file that gets a line for each), `server` (flags of the scripted server), and `by_model` (more
of those, by the name of the model's folder).
"""

import argparse
import json
import os
import runpy
import shlex
import sys
from pathlib import Path

SWITCHES = [
    "enable-prefix-caching",
    "enable-chunked-prefill",
    "enable-expert-parallel",
    "enable-auto-tool-choice",
    "enable-prompt-tokens-details",
    "enforce-eager",
]


def install(folder, monkeypatch, **script):
    """Puts it into a folder that ENGINESWEEP_VLLM names, and returns the file of its calls."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vllm").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, __file__])} "$@"\n')
    (folder / "vllm").chmod(0o755)
    monkeypatch.setenv("ENGINESWEEP_VLLM", str(folder))
    monkeypatch.setenv("STANDIN_VLLM", json.dumps({"calls": str(folder / "calls"), **script}))
    return folder / "calls"


def parser():
    serve = argparse.ArgumentParser(prog="vllm serve", usage="vllm serve [model_tag] [options]")
    add = serve.add_argument
    add("model_tag")
    add("--host")
    add("--port", type=int, default=8000)
    add("--served-model-name", nargs="+")
    add("--disable-log-stats", action="store_true")
    for switch in SWITCHES:
        add(f"--{switch}", action=argparse.BooleanOptionalAction, help="A switch.")
    for count in ("max-model-len", "max-num-seqs", "max-num-batched-tokens", "stream-interval"):
        add(f"--{count}", type=int, help="A number.")
    add("--tensor-parallel-size", "-tp", type=int, default=1)
    add("--pipeline-parallel-size", "-pp", type=int, default=1)
    add("--data-parallel-size", "-dp", type=int, default=1)
    add("--gpu-memory-utilization", "--device-memory-utilization", type=float, default=0.92)
    add("--dtype", choices=["auto", "bfloat16", "float", "float16", "float32", "half"])
    add("--kv-cache-dtype", choices=["auto", "fp8", "fp8_e4m3", "fp8_e5m2"], default="auto")
    add("--quantization", "-q")
    add("--chat-template")
    add("--speculative-config", "-sc", type=json.loads)
    add("--cudagraph-capture-sizes", nargs="+", type=int)
    add("--allowed-origins", type=json.loads)
    return serve


def serve(words, script):
    from quick_web import web

    args, defaults = vars(parser().parse_args(words)), vars(parser().parse_args([""]))
    # The Neuron plugin's `_get_visible_devices` has this refusal and this count.
    if "NEURON_RT_VISIBLE_CORES" in os.environ:
        sys.exit("RuntimeError: NEURON_RT_VISIBLE_CORES cannot be used with multi-processing")
    if cores := os.environ.get("NEURON_VISIBLE_DEVICES"):
        first, last = map(int, cores.split("-"))
        assert last - first + 1 == args["tensor_parallel_size"]
    assert Path(args["model_tag"], "config.json").is_file()
    print("non-default args:", {key: v for key, v in args.items() if v != defaults[key]})
    own = {"dtype": "bfloat16", "enable_prefix_caching": True, "enable_chunked_prefill": True}
    own = args | {key: value for key, value in own.items() if args[key] in (None, "auto")}
    own |= script.get("overrides", {})
    told = ", ".join(f"{key}={value}" for key, value in own.items() if not key.startswith("max"))
    print(f"Initializing a V1 LLM engine (v0.32.0) with config: {told}", flush=True)

    async def metrics(_):
        caching, dtype = own["enable_prefix_caching"], own["kv_cache_dtype"]
        labels = f'cache_dtype="{dtype}",enable_prefix_caching="{caching}",engine="0"'
        return web.Response(text=f"vllm:cache_config_info{{{labels}}} 1.0\n")

    def run_app(app, run=web.run_app, **options):
        app.router.add_get("/metrics", metrics)
        run(app, **options)

    web.run_app = run_app
    name = (args["served_model_name"] or [args["model_tag"]])[0]
    sys.argv[1:] = [
        *(f"--port={args['port']}", f"--name={name}", "--talks=well", "--logprobs"),
        f"--tpot-ms={40 / (args['max_num_seqs'] or 40)}",
        *script.get("server", ()),
        *script.get("by_model", {}).get(Path(args["model_tag"]).name, ()),
    ]
    runpy.run_path(str(Path(__file__).with_name("server.py")), run_name="__main__")


def main(words, script):
    with open(script["calls"], "a") as calls:
        print(json.dumps({"words": words, "env": dict(os.environ)}), file=calls)
    if words == ["--version"]:
        print("INFO 12-27 09:42:22 [importing.py:44] Triton 3.1 is installed.")
        print(script.get("version", "0.32.0"))
    elif words == ["serve", "--help=all"]:
        parser().print_help()
    else:
        assert words[0] == "serve"
        serve(words[1:], script)


if __name__ == "__main__":
    main(sys.argv[1:], json.loads(os.environ["STANDIN_VLLM"]))
