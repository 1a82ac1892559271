"""A scripted server for real traffic: slots, a prefix cache, tools, and vLLM's /metrics.

Each word of a text is one token. It refuses fields that vLLM's chat and completion routes lack,
and like vLLM it quotes a request that it refuses.
"""

import argparse
import asyncio
import json
import os
import time

from quick_web import web

FIELDS = {"model", "max_tokens", "stream", "stream_options", "ignore_eos", "min_tokens", "seed"}
FIELDS |= {"skip_special_tokens", "temperature", "top_p", "top_k", "stop", "response_format"}
OF_A_CHAT = {"messages", "tools", "tool_choice"}
BLOCK_TOKENS = 4
NATURAL_REPLY_TOKENS = 5

parser = argparse.ArgumentParser(allow_abbrev=False)
add = parser.add_argument
add("--port", type=int, required=True)
add("--log", required=True)
add("--slots", type=int, default=1000)
add("--most-waiting", type=int, default=10**9, help="a 503 for any more")
add("--ttft-ms", type=float, default=1)
add("--prefill-ms", type=float, default=0, help="for each token that is not cached")
add("--tpot-ms", type=float, default=1)
add("--cache", choices=["true", "false"], default="true")
add("--speculative-config")
add("--max-model-len")
add("--prints-requests", action="store_true")
add("--refuses", metavar="TEXT", help="a 400 for a request with this text")
add("--dies-at", metavar="TEXT")
args = parser.parse_args()

cache = set()
counts = dict.fromkeys(["hits", "queries", "queued_s", "requests", "running", "waiting"], 0)


def tokens_of(body):
    if isinstance(body.get("prompt"), list):
        return body["prompt"]
    texts = [json.dumps(body["tools"])] if "tools" in body else []
    for message in body.get("messages", [{"content": body.get("prompt")}]):
        parts = message["content"] or ""
        texts += [parts] if isinstance(parts, str) else [part["text"] for part in parts]
    return " ".join(texts).split()


def cached_tokens(tokens):
    key, hits = None, 0
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        key = hash((key, *tokens[end - BLOCK_TOKENS : end]))
        hits += BLOCK_TOKENS * (key in cache and args.cache == "true")
        cache.add(key)
    return hits


async def complete(request):
    arrived_s, body, chat = time.monotonic(), await request.json(), "chat" in request.path
    if args.prints_requests:
        print("Received request:", body, flush=True)
    if args.dies_at and args.dies_at in str(body):
        print(f"RuntimeError: cannot handle {body}", flush=True)
        os._exit(1)
    is_refused = args.refuses and args.refuses in str(body)
    if is_refused or set(body) - FIELDS - (OF_A_CHAT if chat else {"prompt"}):
        return web.json_response({"error": {"message": "validation", "input": body}}, status=400)
    if counts["waiting"] >= args.most_waiting:
        return web.json_response({"error": {"message": "the queue is full"}}, status=503)
    tokens, count = tokens_of(body), body["max_tokens"]
    count = count if body.get("ignore_eos") else min(count, NATURAL_REPLY_TOKENS)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    counts["waiting"] += 1
    async with request.app["slots"]:
        started_s, hits = time.monotonic(), cached_tokens(tokens)
        changes = {"waiting": -1, "running": 1, "hits": hits, "queries": len(tokens)}
        for name, by in (changes | {"queued_s": started_s - arrived_s, "requests": 1}).items():
            counts[name] += by
        first_ms = args.ttft_ms + args.prefill_ms * (len(tokens) - hits)
        for sent in range(count):
            await asyncio.sleep(
                started_s + (first_ms + sent * args.tpot_ms) / 1000 - time.monotonic()
            )
            choice = {"delta": {"content": " the"}} if chat else {"text": " the"}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        counts["running"] -= 1
    times = {"arrived_s": arrived_s, "ended_s": time.monotonic()}
    with open(args.log, "a") as log:
        print(json.dumps({"prompt": tokens, "body": body, "cached": hits, **times}), file=log)
    reason = "length" if count == body["max_tokens"] else "stop"
    usage = {"prompt_tokens": len(tokens), "completion_tokens": count}
    last = {"choices": [{"finish_reason": reason}], "usage": usage}
    await response.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
    return response


async def metrics(_request):
    names = {
        "prefix_cache_hits_total": "hits",
        "prefix_cache_queries_total": "queries",
        "request_queue_time_seconds_sum": "queued_s",
        "request_queue_time_seconds_count": "requests",
        "num_requests_running": "running",
        "num_requests_waiting": "waiting",
    }
    lines = (f'vllm:{name}{{engine="0"}} {float(counts[own])}\n' for name, own in names.items())
    return web.Response(text="".join(lines))


async def models(_request):
    return web.json_response({"data": [{"id": "scripted"}]})


print("The scripted server starts.", flush=True)
app = web.Application(client_max_size=1 << 26)
app["slots"] = asyncio.Semaphore(args.slots)
app.router.add_get("/v1/models", models)
app.router.add_get("/metrics", metrics)
app.router.add_post("/v1/completions", complete)
app.router.add_post("/v1/chat/completions", complete)
web.run_app(app, host="127.0.0.1", port=args.port, backlog=1024, shutdown_timeout=0.01, print=None)
