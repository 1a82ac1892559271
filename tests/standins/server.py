"""A scripted OpenAI-compatible server with known timing, and every fault that the tests need.

Each word of a text prompt is one token. Unknown flags and unknown request fields are refused.
"""

import argparse
import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import time

import speech
from quick_web import web

FIELDS = {"model", "prompt", "messages", "max_tokens", "temperature", "stream"}
EXTRAS = {"stream_options", "ignore_eos", "min_tokens", "skip_special_tokens"}
CHAT_LOGPROBS = {"logprobs", "top_logprobs", "prompt_token_ids"}
CHAT_TEMPLATE_TOKENS = 9
STUBBORN = (
    "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(600)"
)

parser = argparse.ArgumentParser(allow_abbrev=False)
add = parser.add_argument
add("--port", type=int, required=True)
add("--name", default="scripted")
add("--log", help="a JSON line for the start and for each request")
add("--cpu-log", help="gets a line with this process's CPU seconds as it ends")
add("--ttft-ms", type=float, default=5)
add("--tpot-ms", type=float, default=2)
add("--tpot-file", help="JSON that maps --tag to --tpot-ms, so that a test can change the speed")
add("--tag", default="")
add("--slots", type=int, default=10_000)
add("--token-budget", type=int, default=10**9, help="a longer prompt is never scheduled")
add("--per-event", type=int, default=1, help="tokens in each event")
add("--accepts", default="ids,text,chat")
add("--refuses", default="", help="request fields that it does not know")
add("--most-tokens", type=int, default=10**9)
add("--needs-min-tokens", action="store_true", help="ignore_eos alone leaves replies at 5 tokens")
add("--busy-for", metavar="TEXT", help="a 503 for the first prompts with this text")
add("--busy-times", type=int, default=1)
add("--prompt-drift", type=float, default=1)
add("--reasoning", help="the field's name; role at once, reasoning at 200 ms, answer at 900 ms")
add("--prefix-cache", action="store_true", help="no prefill time for an opening it has met")
add("--claims-cached", type=int, default=0)
add("--cold-ms", type=float, default=0, help="a stall for each new prompt length or batch size")
add("--fault", choices=["503", "event", "cut", "unfinished", "empty", "hang", "die"])
add("--dies-above", type=int, default=10**9, help="out of memory with more requests open")
add("--fault-every", type=int, default=1)
add("--healthy-probes", action="store_true", help="spare the short requests of the start-up")
add("--exit-at-start", metavar="LAST_WORDS")
add("--never-listen", action="store_true")
add("--stubborn-workers", action="store_true", help="two that ignore SIGTERM; one leaves the group")
add("--hang-while", metavar="FILE", help="measured requests hang while the file holds --tag")
add("--delivery", choices=["buffered", "blank-tail", "silent-tail", "overclaimed"])
add("--drops-ids", action="store_true", help="closes the connection on a prompt of token ids")
add("--stops-at", metavar="ID", help="an end token that only a logit_bias keeps from coming")
add("--uneven-ms", type=float, default=0, help="a stall unless 16 divides the prompt's length")
add("--talks", metavar="MANNER", help="see speech.py; for requests without ignore_eos")
add("--only-when", choices=["long", "busy"], help="otherwise it talks well")
add("--logprobs", action="store_true")
add("--chat-logprobs", action="store_true", help="on the chat route, as trtllm-serve from 1.1")
add("--trips-on-logprobs", action="store_true", help="takes the field, then streams an error")
args = parser.parse_args()

open_requests = 0
seen = set()
counter = itertools.count(1)


def record(**entry):
    if args.log:
        with open(args.log, "a") as file:
            file.write(json.dumps({"tag": args.tag, "time": time.time(), **entry}) + "\n")


def is_new(*key):
    new = key not in seen
    seen.add(key)
    return new


def must_hang():
    try:
        with open(args.hang_while or "") as file:
            return file.read() == args.tag
    except FileNotFoundError:
        return False


async def complete(request):
    global open_requests
    body = await request.json()
    chat = "chat" in request.path
    prompt = " ".join(m["content"] for m in body["messages"]) if chat else body["prompt"]
    form = "chat" if chat else "ids" if isinstance(prompt, list) else "text"
    if form == "ids" and args.drops_ids:
        request.transport.abort()
        return web.Response()
    unknown = (
        set(body)
        - FIELDS
        - ({"logprobs"} if args.logprobs or args.trips_on_logprobs else set())
        - ({"logit_bias"} if args.stops_at else set())
        - (CHAT_LOGPROBS if chat and args.chat_logprobs else set())
        - (EXTRAS - set(args.refuses.split(",")))
    )
    if chat and args.chat_logprobs:
        is_switch = isinstance(body.get("logprobs", False), bool)
        if not is_switch or ("top_logprobs" in body and not body.get("logprobs")):
            unknown.add("logprobs")
    if unknown or form not in args.accepts.split(",") or body["model"] != args.name:
        return web.json_response({"error": {"message": "bad request"}}, status=400)
    tokens = prompt if form == "ids" else prompt.split()
    open_requests += 1
    try:
        asked = {"max_tokens": body["max_tokens"], "min_tokens": body.get("min_tokens")}
        record(prompt=prompt, form=form, **asked, open=open_requests)
        if args.busy_for and args.busy_for in prompt and args.busy_times:
            args.busy_times -= 1
            return web.Response(status=503, text="x" * 280 + os.environ.get("HF_TOKEN", ""))
        return await answer(request, body, tokens, chat)
    finally:
        open_requests -= 1


async def answer(request, body, tokens, chat):
    is_probe = len(tokens) == 8 and body["max_tokens"] == 4
    reused_result_for = is_probe and args.healthy_probes
    fault = args.fault if not reused_result_for and next(counter) % args.fault_every == 0 else None
    if fault == "503":
        return web.json_response({"error": {"message": "overloaded"}}, status=503)
    if fault == "hang" or len(tokens) > args.token_budget or (not is_probe and must_hang()):
        record(hanging=True)
        await asyncio.sleep(600)
    if fault == "die" or open_requests > args.dies_above:
        print("RuntimeError: CUDA out of memory", flush=True)
        os._exit(1)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def emit(event):
        await response.write(f"data: {json.dumps(event)}\n\n".encode())

    def choice(text, field="content", finish=None):
        content = {"delta": {field: text}} if chat else {"text": text}
        return {"choices": [content | {"finish_reason": finish}]}

    if args.trips_on_logprobs and "logprobs" in body:
        await emit({"error": {"message": "list index out of range"}})
        return response
    if args.talks and not is_probe and "ignore_eos" not in body:
        await asyncio.sleep(0.05 if chat else 0)
        reused_result_for = {"long": len(tokens) < 250, "busy": open_requests < 8}.get(
            args.only_when
        )
        manner, limit = None if reused_result_for else args.talks, body["max_tokens"]
        # The ids replace the templated messages.
        raw = str(body.get("prompt") or body.get("prompt_token_ids") or "")
        pieces = speech.continuation(raw, manner, limit) if raw else speech.answer(manner)
        for piece in pieces[:limit]:
            event = choice(piece)
            if body.get("logprobs"):
                likeliest = speech.next_tokens(raw or " ".join(tokens), manner)
                top = [{"token": token, "logprob": value} for token, value in likeliest.items()]
                in_chat = {
                    "content": [top[0] | {"top_logprobs": top[: body.get("top_logprobs", 0)]}]
                }
                event["choices"][0]["logprobs"] = in_chat if chat else {"top_logprobs": [likeliest]}
            await emit(event)
        await emit(choice("", finish="length" if len(pieces) >= limit else "stop"))
        return response

    count = 0 if fault == "empty" else min(body["max_tokens"], args.most_tokens)
    stops = args.stops_at and body.get("logit_bias", {}).get(args.stops_at) != -100
    if stops or (args.needs_min_tokens and "min_tokens" not in body):
        count = min(count, 5)
    stalls = is_new("length", len(tokens)) + is_new("batch", open_requests)
    cached = args.prefix_cache and not is_new("opening", *tokens[:2])
    first_ms = stalls * args.cold_ms + (0 if cached else args.ttft_ms)
    first_ms += args.uneven_ms if len(tokens) % 16 else 0
    async with request.app["slots"]:
        start = time.monotonic()
        if chat:
            await emit({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        for sent in range(0, count, args.per_event):
            size = min(args.per_event, count - sent)
            due_ms, field = first_ms + (sent + size - 1) * args.tpot_ms, "content"
            if args.reasoning and not is_probe:
                due_ms, field = (900, field) if sent else (200, args.reasoning)
            if args.delivery == "buffered":
                due_ms = first_ms + (count - 1) * args.tpot_ms
            if args.delivery == "overclaimed" and sent >= 3:
                break
            await asyncio.sleep(start + due_ms / 1000 - time.monotonic())
            if sent < count // 3 or args.delivery not in ("blank-tail", "silent-tail"):
                await emit(choice(" the" * size, field))
            elif args.delivery == "blank-tail":
                await emit(choice("", field))
            if fault == "event":
                await emit({"error": {"message": "the engine died"}})
            if fault == "cut":
                request.transport.abort()
            if fault in ("event", "cut", "unfinished"):
                return response
    await emit(choice("", finish="length"))
    if "stream_options" in body:
        prompt_tokens = round(len(tokens) * args.prompt_drift) + chat * CHAT_TEMPLATE_TOKENS
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": count}
        usage["prompt_tokens_details"] = {"cached_tokens": args.claims_cached}
        await emit({"choices": [], "usage": usage})
    await response.write(b"data: [DONE]\n\n")
    return response


async def models(request):
    return web.json_response({"data": [{"id": args.name}]})


if args.tpot_file:
    with open(args.tpot_file) as speeds:
        args.tpot_ms = json.load(speeds)[args.tag]
pids = [os.getpid()]
for own_session in (False, True) if args.stubborn_workers else ():
    worker = subprocess.Popen(
        [sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE, start_new_session=own_session
    )
    worker.stdout.readline()
    pids.append(worker.pid)
record(pids=pids)
print("starting with token", os.environ.get("HF_TOKEN"), flush=True)
if args.exit_at_start or args.tpot_ms < 0:
    sys.exit(args.exit_at_start or "RuntimeError: CUDA out of memory")
if args.never_listen:
    signal.pause()
app = web.Application()
app["slots"] = asyncio.Semaphore(args.slots)
app.router.add_get("/v1/models", models)
app.router.add_post("/v1/completions", complete)
app.router.add_post("/v1/chat/completions", complete)
web.run_app(app, host="127.0.0.1", port=args.port, backlog=1024, shutdown_timeout=0.01, print=None)
if args.cpu_log:
    with open(args.cpu_log, "a") as cpu_log:
        print(time.process_time(), file=cpu_log)
os._exit(0)  # Python's own shutdown would take longer than many a test's requests.
