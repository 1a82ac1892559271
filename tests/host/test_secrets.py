"""A token reaches a child through its environment, and is stored nowhere."""

import html
import json
import shlex
import subprocess
from urllib.parse import quote_plus

import pytest

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import TrialFailure
from enginesweep.host import api_keys
from enginesweep.host.secrets import excerpt, redact, tail
from enginesweep.steps.trial import quality_gate
from enginesweep.store.objects import Store

TOKEN = "hf_planted0123456789"


def test_a_token_is_in_no_command_line_and_no_record_of_a_servers_error(project, monkeypatch):
    def refused(*_):
        raise TrialFailure("crashed", f"a probe got an error: HTTP 401: {TOKEN} has expired")

    def popen(arguments, *, start=subprocess.Popen, **keys):
        started.append((" ".join(map(str, arguments)), keys.get("env") or {}))
        return start(arguments, **keys)

    started = []
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(quality_gate, "record_reference", refused)
    monkeypatch.setattr(subprocess, "Popen", popen)
    space = project.space("--talks=well", build=project.builder("s"))
    (trial,) = project.write(space, quality={}).sweep().trials()

    assert "*** has expired" in trial.warnings[0]
    assert sum(env.get("HF_TOKEN") == TOKEN for _, env in started) >= 2
    assert [line for line, _ in started if TOKEN in line] == []
    stored = (file for file in Store().root.rglob("*") if file.is_file())
    assert [file for file in stored if TOKEN.encode() in file.read_bytes()] == []


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "NGC_CLI_API_KEY", "DB_PASSWORD", "MY_SECRET", "TEAM_WEBHOOK_URL"]
)
def test_a_variable_is_a_secret_by_its_name(monkeypatch, name):
    monkeypatch.setenv(name, TOKEN)
    monkeypatch.setenv("MAX_TOKENS", "12345678")
    assert redact(f"{TOKEN} 12345678") == "*** 12345678"


def test_so_are_the_token_of_a_hub_login_and_a_password_in_an_address(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    assert redact(f"{TOKEN} at https://me:pw@host/") == "*** at https://me:***@host/"


@pytest.mark.parametrize(("user", "password"), [("me@example.com", "pw"), ("me", "p@ss:w@rd")])
def test_a_password_is_hidden_whole_also_if_the_login_has_an_at_sign(user, password):
    assert redact(f"http://{user}:{password}@host:80/a@b") == f"http://{user}:***@host:80/a@b"


AWKWARD = "pa\\ss'wo\"rd/\N{LATIN SMALL LETTER E WITH ACUTE} &99"


@pytest.mark.parametrize(
    "quoting",
    [
        repr,
        json.dumps,
        shlex.quote,
        html.escape,
        quote_plus,
        lambda text: repr(text.encode()),
        lambda text: repr(json.dumps({"error": text})),
        lambda text: json.dumps(repr(text), ensure_ascii=False),
    ],
)
def test_a_secret_is_found_however_it_is_quoted(monkeypatch, quoting):
    monkeypatch.setenv("DB_PASSWORD", f"{AWKWARD}\n")
    assert redact(quoting(f"login {AWKWARD} failed")) == quoting("login HERE failed").replace(
        "HERE", "***"
    )


def test_a_cut_leaves_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert excerpt(f"said {TOKEN}".encode(), 15) == "said ***"
    assert tail(f"{TOKEN} is old", 15) == "*** is old"


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://ghp_abc@host/repo", "https://***@host/repo"),
        ("https://ghp_abc:@host/repo", "https://***:@host/repo"),
        ("redis://:pw@host", "redis://:***@host"),
        ("mysql://host/db?user=me&password=pw&ssl=1", "mysql://host/db?user=me&password=***&ssl=1"),
        ("https://host/a?X-Amz-Signature=abc", "https://host/a?X-Amz-Signature=***"),
        ("ssh://git@host/repo", "ssh://git@host/repo"),
        ("http://host:80/model@main?max_tokens=5", "http://host:80/model@main?max_tokens=5"),
    ],
)
def test_only_the_secret_part_of_an_address_is_hidden(address, shown):
    assert redact(address) == shown


@pytest.mark.parametrize(
    "keys",
    [
        {"workloads": [{"prometheus": {"url": "http://127.0.0.1:9090", "token_env": "LOGIN"}}]},
        {"inputs": {"access": {"org/model": {"credential": "LOGIN"}}}},
        {"inputs": {"tokenizer_access": {"credential": "LOGIN"}}},
        {"output": {"credential": "LOGIN"}},
    ],
)
def test_a_secret_that_the_sweep_names_is_hidden_before_its_first_use(keys, monkeypatch):
    monkeypatch.setattr("enginesweep.host.secrets._hidden", set())
    monkeypatch.setenv("LOGIN", TOKEN)
    plain = {"name": "chat", "model": "org/model", "spaces": [{"backend": "command"}]}
    sweep = Sweep.model_validate(plain | {"workloads": [{}]} | keys)
    assert redact(TOKEN) == TOKEN
    api_keys.hide_all(sweep)
    assert redact(TOKEN) == "***"
