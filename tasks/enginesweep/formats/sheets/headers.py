"""What a column's header means. Where it could mean several things, that is the answer."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.metrics import ITL_METRICS, METRIC_NAMES, STATISTICS
from enginesweep.core.option_roles import OptionRole, common_name, usual_role
from enginesweep.formats.sheets.spelling import mended, words

IGNORE = "ignore"
OPTION = "option:"

MILLISECONDS = {"us": 0.001, "ms": 1.0, "s": 1000.0, "min": 60_000.0}
PER_SECOND = {"/ms": 1000.0, "/min": 1 / 60, "/h": 1 / 3600, "k/s": 1000.0}
SHARES = ("error_rate", "success_rate")
BASES = {
    "total": "a total, which is divided by the successful requests",
    "duration": "seconds, by which the successful requests are divided",
    "mean": "a mean",
}
"""How a tool's figure may stand to the field that it gives."""
NUMBERS_REPEATS = "it numbers repeats"
ONLY_TELLS_APART = "no rows differ in it alone"

_SYNONYMS = {
    "model": "model, model id, model name, llm, checkpoint, hf model, modell, modele, modelo,"
    " modèle, modello, модель, 模型, 模型名称, モデル, 모델",
    "hardware": "hardware, instance, instance type, machine, machine type, gpu, gpu type, gpu name,"
    " gpu model, accelerator, device, hw, sku, 硬件, 显卡",
    "backend": "backend, engine, framework, runtime, server, inference engine",
    "measured_by": "measured by, tool, benchmark tool, load generator",
    "status": "status, why unranked",
    "load": "load, input type, strategy, profile",
    "concurrency": "concurrency, users, virtual users, vu, vus, concurrent users, clients, streams,"
    " concurrent requests, max concurrency, num users, number of users, parallel requests, conc,"
    " 并发, 并发数",
    "request_rate": "request rate, arrival rate, target qps, target rps, request rate req s",
    "input_tokens": "input tokens, isl, input length, input len, prompt tokens, prompt length",
    "output_tokens": "output tokens, osl, output length, output len, generated tokens, new tokens,"
    " generated tokens per request, max new tokens, completion tokens",
    "requests": "requests, number of requests, num requests, num prompts, total requests",
    "failed_requests": "failed requests, errors, failed, failures, error count, num errors,"
    " errored, errored requests, failure count",
    "successful_requests": "successful requests, successful, successes, succeeded, success count,"
    " completed requests, num completed requests",
    "success_rate": "success rate",
    "devices": "devices, gpus, num gpus, gpu count, number of gpus, num devices, num accelerators,"
    " gpu qty, device count, chips, cards",
    "replicas": "replicas",
}
_FIELD_OF = {name.strip(): field for field, names in _SYNONYMS.items() for name in names.split(",")}
_PHRASES = {
    r"(hf |hugging ?face |base |served |llm )?model( (id|name|path|repo|or))*": "model",
    r"(aws |ec2 |sage ?maker |cloud )?(instance|vm|hardware)( (type|name|size))?": "hardware",
    r"(num |no of |number of )?(concurrent |virtual |parallel )*users": "concurrency",
    r"concurrency (level|users)": "concurrency",
}
SETUP_FIELDS = (
    "model",
    "hardware",
    "backend",
    "measured_by",
    "devices",
    "replicas",
    "usd_per_hour",
)
"""With the options, these tell one setup from another."""
TEXT_FIELDS = ("model", "hardware", "backend", "measured_by", "status", "load")
FIELDS = (*_SYNONYMS, "usd_per_hour", *METRIC_NAMES)

_ITL_AS_TPOT = set(ITL_METRICS) - {"itl_max_ms"}
"""Most tools mean our `tpot` by these. Beside a column for that, they keep their own meaning."""

_NOT_OPTIONS = re.compile(
    r"\b(date|time|timestamp|notes?|comments?|remarks?|ids?|row|index|unnamed|rank|score|pareto|url"
    r"|link|author|source|origin|label|champion|why|basis|repeats|duration|measured|needed|usd|cost|price"
    r"|avg|mean|median|std|stdev|util|utilization|usage|peak|p\d\d|percent|ms|watts?)\b"
    r"|^(no|n)?$|^total .*tokens$"
)
_NOT_LATIN = re.compile(r"[^\W\0-\u024f]")
_STATISTICS = {
    r"(?<!/)\bmin(imum)?\b": "min",
    r"\b(mean|avg|average)\b": "mean",
    r"\b(med|median)\b": "p50",
    r"\b(max|maximum|peak)\b": "max",
    r"\b(std|stdev|stddev)\b": "std",
}
_TIME_UNITS = {
    r"\b(ms|msecs?|millis|milliseconds?)\b": "ms",
    r"\b(us|microseconds?)\b": "us",
    r"\b(s|secs?|seconds?)\b": "s",
}
_TOKEN, _REQUEST = r"(tokens?|toks?|t)", r"(requests?|reqs?|queries)"
_PER = r" ?(/|per |p ) ?"
_PERIODS = {
    rf"{_PER}min|\b[tqr]pm\b": "/min",
    rf"{_PER}(h|hr|hour)\b": "/h",
    rf"{_PER}ms\b": "/ms",
}
_OTHER_MONEY = (
    r"\b(eur|euros?|gbp|foreign|cents?|ct|cny|rmb|yuan|jpy|yen|inr|krw|chf|cad|aud|nzd|sgd|hkd|brl"
    r"|mxn|sek|nok|dkk|pln|czk|rub|zar)\b"
)
_LATENCIES = {
    "ttft": r"\bttft\b|first token",
    "tpot": rf"\btpot\b|{_PER}(output |generated )?tok(en)?\b|(?<!inter )\btoken latency",
    "itl": r"\b(itl|tbt)\b|inter ?token|between tokens",
    "e2e": r"\be2el?\b|end to end|\brequest\b|response time|total (latency|time)",
}


@dataclass(frozen=True)
class Meaning:
    target: str | None
    """A field, a metric, `option:<name>` or `ignore`. None if the header does not tell."""
    unit: str | None = None
    """A latency without one needs it in its cells."""
    remark: str = ""
    choices: tuple[str, ...] = ()
    """What an ambiguous header could mean, as `--column` takes it."""
    is_weak: bool = False
    """It gives way to another column with the same target."""
    otherwise: str | None = None
    """What it is once it has given way."""
    basis: str | None = None
    """One of BASES."""


def _first(patterns: dict[str, str], text: str) -> str | None:
    return next((name for pattern, name in patterns.items() if re.search(pattern, text)), None)


def _statistic(text: str) -> str | None:
    percentile = re.search(r"\bp\d+(\.\d+)?\b", text)
    return percentile[0] if percentile else _first(_STATISTICS, text)


def is_qualifier(cell: str) -> bool:
    """Tells whether it holds only a statistic or a unit, as in the second line of a header."""
    known = rf"p[\d.]+|/|per|percent|usd|h|hour|{_TOKEN}|{_REQUEST}"
    pattern = "|".join([*_STATISTICS, *_TIME_UNITS, rf"\b({known})\b", "/"])
    return not re.sub(pattern, "", words(cell)).strip()


def _price(text: str) -> Meaning | None:
    if not re.search(r"\b(usd|eur|gbp|foreign|price|cost)\b", text):
        return None
    if re.search(_OTHER_MONEY, text):
        return Meaning(IGNORE, remark="costs are in USD")
    if re.search(rf"\b(tokens?|toks?|s|{_REQUEST}){_PER}usd\b|\b{_REQUEST}\b", text):
        return Meaning(IGNORE, remark="not a price of hours or of tokens")
    if re.search(r"\b(h|hr|hour|hourly)\b", text):
        if re.search(r"\b(gpu|device|chip|card)\b", text):
            return Meaning(IGNORE, remark="not the price of the whole machine")
        return Meaning("usd_per_hour")
    if re.search(r"\b(1 ?m|m|million|mtok)\b", text) and not re.search(r"input|total", text):
        return Meaning("usd_per_million_tokens")
    if text in ("price", "cost", "price usd", "cost usd"):
        choices = ("usd_per_hour", "usd_per_million_tokens")
        return Meaning(None, remark="it does not say of what", choices=choices)
    return Meaning(IGNORE)


def _throughput(text: str) -> Meaning | None:
    if re.search(
        rf"\b(latency|time|first|tpot|ttft|itl)\b|\b(ms|s){_PER}{_TOKEN}\b(?!{_PER})", text
    ):
        return None  # As in "time to first token (s)".
    rate = re.search(
        rf"\b(?:{_TOKEN}|{_REQUEST})(?:{_PER}| )(s|secs?|seconds?|min|minute|h|hr|hour)\b"
        r"|\b([tqr]p[sm])\b",
        text,
    )
    if not rate and not re.search(r"\b(throughput|tput)\b", text):
        return None
    if re.search(
        r"\b(total|input|prompt|prefill|pp\d*|user|stream|replica|w|watt)\b|per request|\bin out\b",
        text,
    ):
        return Meaning(IGNORE, remark="not the output of the whole server")
    if _statistic(text.replace("per min", "")) not in (None, "mean"):
        return Meaning(IGNORE, remark="not the mean rate")
    unit = _first(_PERIODS, text)
    in_thousands = re.search(r"(?<!\d )\bk\b|\b(thousands?|x ?1000)\b", text)
    if (unit and in_thousands) or re.search(
        r"(?<!k )\b(m|millions?|day|month|words|chars)\b", text
    ):
        return Meaning(
            IGNORE, remark="its unit is none of a rate's: " + ", ".join(["/s", *PER_SECOND])
        )
    unit = "k/s" if in_thousands else unit
    if re.search(rf"\b({_REQUEST}|[qr]p[sm])\b", text):
        if rate and rate[1] and not re.search(rf"\b[qr]p[sm]\b|\b{_REQUEST}{_PER}", text):
            remark = "it names requests, and its unit is of tokens"
            return Meaning(None, remark=remark, choices=("output_tokens_per_s",))
        if re.fullmatch("[qr]ps", text):  # Beside a measured rate, it is the load.
            return Meaning("requests_per_s", is_weak=True, otherwise="request_rate")
        return Meaning("requests_per_s", unit)
    if not rate and not re.search(r"\b(output|tokens?)\b", text):
        choices = ("output_tokens_per_s", "requests_per_s")
        return Meaning(None, remark="it names neither tokens nor requests", choices=choices)
    if re.search(r"\b(gpu|device|core|chip|card|accelerator)\b", text):
        return Meaning("output_tokens_per_s_per_device", unit)
    return Meaning("output_tokens_per_s", unit, is_weak="output" not in text)


def _latency(text: str) -> Meaning | None:
    kind = next((name for name, pattern in _LATENCIES.items() if re.search(pattern, text)), None)
    unit = _first(_TIME_UNITS, text)
    statistic = _statistic(text) or _statistic(re.sub(r"\b(?=(90|95|99)( ms| s)?$)", "p", text))
    says_time = re.search(r"\b(latency|ttft|tpot|itl|tbt|e2el?)\b", text)
    if not says_time and not (kind and (unit or "time" in text)):
        return None
    if re.search(r"\b(queue|inference|prefill|validation|load|build|startup)\b", text) and not kind:
        return Meaning(IGNORE, remark="only a part of a request's time")
    if kind == "tpot" and re.search(r"\b(prefill|prompt)\b", text):
        return Meaning(IGNORE, remark="the time for a token of the prompt")
    if re.search(r"\b(tokens|toks?)/(s|secs?|second)\b", text):
        return Meaning(IGNORE, remark="a rate, and not a time")
    if kind == "tpot" and re.search(_LATENCIES["e2e"], text) and re.search(r"e2e|end to", text):
        return Meaning(IGNORE, remark="it includes the first token")
    if statistic and statistic not in STATISTICS:
        return Meaning(IGNORE, remark=f"no metric holds the {statistic}")
    suffix = f"_{statistic or 'mean'}_ms"
    if kind is None:
        stated = "" if unit == "ms" else f":{unit or 'UNIT'}"
        choices = tuple(f"{name}{suffix}{stated}" for name in ("tpot", "e2e", "ttft"))
        remark = "it could be per token, per request or to the first token"
        return Meaning(None, remark=remark, choices=choices)
    remark = "" if statistic else "it names no statistic, so it is taken for the mean"
    return Meaning(kind.replace("itl", "tpot") + suffix, unit, remark, is_weak=kind == "itl")


def is_setting(name: str) -> bool:
    """Tells whether servers have an option of this name, however much it looks like a result."""
    return usual_role(name.replace(" ", "_")) not in (None, OptionRole.OTHER_PRECISION)


def option(text: str) -> Meaning:
    name = re.sub(r"[^\w.]+", "_", text.lower()).strip("_")
    if parallel := re.fullmatch(r"(tensor|pipeline|data)_parallel(ism)?(_degree|_size)?", name):
        name = f"{parallel[1]}_parallel_size"
    name = re.sub(r"^([tpd]p)_degree$", r"\1", name)
    return Meaning(OPTION + common_name(name))


@functools.lru_cache(maxsize=4096)
def meaning_of(header: str) -> Meaning:
    if (name := header.strip().lower()) in METRIC_NAMES and name not in _ITL_AS_TPOT:
        return Meaning(name, "ms" if name.endswith("_ms") else None)
    if name in _ITL_AS_TPOT:
        return Meaning(name.replace("itl", "tpot"), "ms", is_weak=True, otherwise=name)
    if name.startswith(("option:", "option.")):
        return Meaning(OPTION + header.strip()[len(OPTION) :])
    written = words(header)
    text = re.sub(r"[a-z]+", lambda word: mended(word[0]), written)
    bare = re.sub(r" (tokens|mean|avg)$|^(mean|avg|average) ", "", text.replace("/", " "))
    if written == "gpu s":
        text = "gpu"
    if field := _FIELD_OF.get(written) or _FIELD_OF.get(text) or _FIELD_OF.get(bare):
        return Meaning(field, is_weak=text in ("gpu", "device", "accelerator", "server"))
    if field := next((f for p, f in _PHRASES.items() if re.fullmatch(p, bare)), None):
        return Meaning(field, is_weak=True)
    for share, word in zip(
        SHARES, ("error|failure|fail|failed", "success|successful"), strict=True
    ):
        if re.search(rf"\b({word})s? (requests )?(rate|ratio|percent)|percent ({word})s?\b", text):
            return Meaning(share, "%" if "percent" in text else None)
    if known := _price(text) or _throughput(text) or _latency(text):
        is_wish = re.search(r"\b(target|slo|sla|limit|budget|expected|theoretical)\b", text)
        # "Throughput at the SLO" was measured.
        if is_wish and not re.search(r"\b(at|under|within)\b|@", f"{text} {header}"):
            return Meaning(IGNORE, remark="a target, and not a result")
        # The rest may say "total" or "input".
        if known.target not in (None, IGNORE) and _NOT_LATIN.search(text):
            return replace(known, remark="only its Latin letters were understood")
        return known
    is_note = (_NOT_OPTIONS.search(text) and not is_setting(text)) or text.isdecimal()
    return Meaning(IGNORE) if is_note else option(text)


def stated(target: str) -> Meaning:
    """Reads the right side of `--column`: a field or metric, perhaps with its cells' unit."""
    name, _, unit = (part.strip() for part in target.partition(":"))
    if name == IGNORE:
        return Meaning(IGNORE)
    if name == "option":
        return Meaning(OPTION + unit)
    if name not in FIELDS:
        raise BadInput(
            f"--column: unknown meaning '{name}'. {suggest(name, [*FIELDS, IGNORE, 'option'])}"
        )
    units: Sequence[str] = ["%"] if name in SHARES else list(PER_SECOND) if "per_s" in name else []
    units = list(MILLISECONDS) if name.endswith("_ms") else units
    if unit and unit not in units:
        raise BadInput(f"--column: '{unit}' is no unit of {name}. {suggest(unit, units)}")
    return Meaning(name, unit or None)


def declared(target: str) -> Meaning:
    """Reads a meaning in a tool's table, where a latency is in ms unless it says otherwise."""
    name, _, unit = target.partition(":")
    if name != "option" and unit in BASES:
        return Meaning(name, basis=unit)
    return stated(f"{name}:ms" if name.endswith("_ms") and not unit else target)


def unit_in(header: str) -> str | None:
    return _first(_TIME_UNITS, words(header))
