"""`sglang`: SGLang's own command, with the scripted server in place of its engine.

The first argument is the folder with SGLang's package. `/server_info` has what SGLang's own code
resolved. A step takes 40 ms divided by `--max-running-requests`. In place of a subcommand, `each`
reads a JSON list of cases from standard input, and writes what SGLang makes of each to a file.
"""

import argparse
import contextlib
import io
import itertools
import json
import os
import runpy
import sys
import time
from pathlib import Path

import sglang_blanks


def server_info(args):
    args.resolve_once()
    args.check_server_args()
    return args.resolved_dict() | {"launch_command": args.launch_command}


def launch_server(args):
    from quick_web import web

    info = server_info(args) | {"startup_time": {"tokenizer_e2e": time.time() % 100}}
    looks = itertools.count(1)

    async def ready(_):
        info["is_warm"] = next(looks) > 1
        return web.Response(status=200 if info["is_warm"] else 503)

    @web.middleware
    async def die_if_measured_too_early(request, handler):
        if request.method == "POST" and not info.get("is_warm"):
            os._exit(1)
        return await handler(request)

    async def show(_):
        return web.Response(text=json.dumps(info, default=str))

    def run_app(app, run=web.run_app, **options):
        app.router.add_get("/server_info", show)
        app.router.add_get("/ready", ready)
        app.middlewares.append(die_if_measured_too_early)
        run(app, **options)

    web.run_app = run_app
    assert args.host == "127.0.0.1"
    sys.argv[1:] = [
        *(f"--port={args.port}", f"--name={info['served_model_name']}"),
        *("--talks=well", "--logprobs", f"--tpot-ms={40 / (args.max_running_requests or 40)}"),
    ]
    runpy.run_path(str(Path(__file__).with_name("server.py")), run_name="__main__")


def serve(words, then):
    """Runs `sglang WORDS` up to where it would start the server, and calls `then` there."""
    from sglang import launch_server as launching
    from sglang.cli.main import main

    launching.run_server = then
    sys.argv = ["sglang", *words]
    main()


def judge(case):
    """Returns `parsed` unless the parser refuses, `info` unless a check does, and else `error`."""
    import msgspec

    result, printed = {}, io.StringIO()

    def then(args):
        result["parsed"] = msgspec.structs.asdict(args)
        result["info"] = server_info(args)

    try:
        with sglang_blanks.gpu(case.get("capability", 90)), contextlib.redirect_stderr(printed):
            serve(case["words"], then)
    except SystemExit:
        result["error"] = printed.getvalue().splitlines()[-1]
    except (ValueError, AssertionError, TypeError) as error:
        result["error"] = f"{type(error).__name__}: {error}"
    return result


def arguments():
    """Returns what the parser knows of each of its flags."""
    from sglang.srt.server_args import ServerArgs

    ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
    return [
        {"names": one.option_strings, "nargs": one.nargs, "action": type(one).__name__}
        for one in parser._actions
    ]


def main(package, *words):
    sglang_blanks.blank_the_libraries()
    sys.path.insert(0, package)
    import sglang

    if words[0] == "version" or "--help" in words:
        return serve(words, None)
    import sglang.srt.server_args  # noqa: F401

    sglang_blanks.blank_the_model_code()
    if words[0] == "each":
        answer = {"arguments": arguments(), "results": list(map(judge, json.load(sys.stdin)))}
        return Path(words[1]).write_text(json.dumps(answer, default=str))
    with sglang_blanks.gpu(90):
        return serve(words, launch_server)


if __name__ == "__main__":
    main(*sys.argv[1:])
