"""Request logs, and sweeps that replay them on the scripted server with a prefix cache."""

import json
import sys

from enginesweep.core.config.workload import Workload
from enginesweep.measure import lexicon
from enginesweep.steps.traffic import trace_requests
from enginesweep.steps.traffic.requests import Context
from enginesweep.steps.traffic.trace import Trace
from support.project import ROOT

SERVER = [sys.executable, str(ROOT / "tests/standins/caching_server.py")]
NO_KEYS = dict.fromkeys(["input_tokens", "output_tokens", "concurrency", "requests"])


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def space(project, *flags, **keys):
    serve = [*SERVER, "--port", "{port}", "--log", str(project.server_log), *map(str, flags)]
    return {"backend": "command", "serve": serve, **keys}


def write(project, rows, *spaces, key="trace", workload=None, **keys):
    (project.folder / "log.jsonl").write_text(json_lines(rows))
    workload = NO_KEYS | {key: "log.jsonl"} | (workload or {})
    return project.write(*spaces or [space(project)], workload=workload, **keys)


def replayed(path, context_tokens=None, **keys):
    """Returns the window's requests, the pinned figures and the warnings."""
    context = Context(lexicon.load(None, None), context_tokens)
    return trace_requests.replayed(Trace.read(path, Workload(trace=str(path), **keys), context))


def chat(*turns, **fields):
    roles = ["user", "assistant"] * len(turns)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)],
        **fields,
    }
