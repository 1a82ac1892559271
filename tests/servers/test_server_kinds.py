"""The suite that every kind of server passes, with its configs as people really save them."""

import codecs
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import yaml

from enginesweep.backends.llama_cpp.options import Choices
from enginesweep.core.config.git import Git
from enginesweep.core.errors import BadInput
from enginesweep.core.model import Model
from enginesweep.core.records.run import Toolchain
from enginesweep.host import input_limits
from enginesweep.host.git import Repository
from enginesweep.models import resolve
from enginesweep.servers import KINDS, trees
from enginesweep.servers.interface import DeployableCandidate
from enginesweep.servers.triton import pbtxt
from enginesweep.steps.server_configs.render import current_files
from standins import forges
from support import pages
from support.deployables import GRPS, NEURON, compiled, objection, release, render, target
from support.project import ROOT

LLAMA = release("llama-cpp", Choices(ctx_size=8192, parallel=2).model_dump())
SERVED = release("tensorrt-llm", {"recipe": "serve", "max_batch_size": 2}, engine=False)
VLLM = release("vllm", {"max_num_seqs": 2, "enable_prefix_caching": False}, engine=False)
SGLANG = release("sglang", {"page_size": 2, "disable_radix_cache": True}, engine=False)
SLOTS = {"set": {"slots": "{parallel}"}}
FOREIGN = "größe 模型 модель"
SHIPPED = ROOT / "include/configs/servers"


@dataclass(frozen=True)
class Example:
    kind: str
    path: str
    config: str
    new: DeployableCandidate
    owned: str
    """A name in the config whose value a promotion changes."""
    keys: dict = field(default_factory=dict)

    @property
    def text(self):
        return self.config if self.path.endswith(".json") else f"# {FOREIGN}\n{self.config}"

    def render(self, before):
        return render(self.kind, self.path, before, self.new, **self.keys)


TRITON = 'max_batch_size: 1\nparameters {key: "gpt_model_path" value {string_value: "/old"}}\n'
ENDPOINT = {"endpoint": "chat", "model_data": "s3://b/e", "runtime": "0.4.5"}
EXAMPLES = [
    Example("file", "a.yaml", "slots: 1\nmine: 1\n", LLAMA, "slots", SLOTS),
    Example(
        "file", "a.json", f'{{\n "slots": 1,\n "mine": "{FOREIGN}"\n}}\n', LLAMA, "slots", SLOTS
    ),
    Example("file", "a.env", "slots=1\nMINE=1\n", LLAMA, "slots", SLOTS),
    Example("llama-server", "a.ini", "[chat]\nparallel = 1\ntemp = 0\n", LLAMA, "parallel"),
    Example("llama-server", "a.env", "LLAMA_ARG_MODEL=/old\n", LLAMA, "LLAMA_ARG_MODEL"),
    Example(
        "manifest",
        "a.yaml",
        "containers:\n- args: [--slots, '1', --mine]\n",
        LLAMA,
        "slots",
        {"flags": {"--slots": "{parallel}"}},
    ),
    Example("grps", "a.yml", GRPS, compiled(), "version"),
    Example("triton", "llm/config.pbtxt", TRITON, compiled(), "gpt_model_path"),
    Example("trtllm-serve", "a.yaml", "max_batch_size: 1\nmine: 1\n", SERVED, "max_batch_size"),
    Example("vllm", "a.yaml", "max-num-seqs: 1\nport: 1\n", VLLM, "max-num-seqs"),
    Example("sglang", "a.yaml", "page-size: 1\nport: 1\n", SGLANG, "page-size"),
    Example("neuron-vllm", "a.env", "SM_ON_MODEL=old\n", release("neuron", NEURON), "SM_ON_MODEL"),
    Example(
        "sagemaker",
        "a.json",
        '{\n"endpoint": "chat"}\n',
        release("neuron", NEURON),
        "endpoint",
        ENDPOINT,
    ),
]


@pytest.fixture(params=EXAMPLES, ids=lambda example: example.kind + Path(example.path).suffix)
def example(request):
    return request.param


def test_every_kind_is_in_the_suite():
    assert {example.kind for example in EXAMPLES} == set(KINDS)


def test_it_serves_its_own_backend_and_no_other(example):
    assert objection(example.kind, example.new, **example.keys) is None
    if KINDS[example.kind].config.backend:
        assert "serves only" in objection(example.kind, release("command", {}), **example.keys)


@pytest.mark.parametrize(
    "example", [one for one in EXAMPLES if not KINDS[one.kind].rollout], ids=lambda one: one.kind
)
def test_it_edits_a_repositorys_files_as_it_does_this_hosts(example, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_LOGIN", forges.TOKEN)
    with forges.Forge("github", tmp_path / "forge", {example.path: example.text}) as forge:
        repository = Repository(Git(url=forge.url, forge="github", token_env="FORGE_LOGIN"))
        own = replace(target(example.kind, example.path, **example.keys), repository=repository)
        after = KINDS[example.kind].config.render(own, current_files(own), example.new)
    assert after == {Path(example.path): example.render(example.text.encode())}


def test_an_edit_keeps_the_users_text_and_a_second_changes_nothing(example):
    after = example.render(before := example.text.encode())
    assert after != before
    assert after.count(FOREIGN.encode()) == before.count(FOREIGN.encode())
    assert example.render(after) == after


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        (b"", "utf-8", "\r\n"),
        (codecs.BOM_UTF8, "utf-8", "\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    ],
    ids=["crlf", "bom", "utf-16-le-crlf", "utf-16-be"],
)
def test_a_file_saved_another_way_gets_the_same_edit_saved_that_way(
    example, mark, encoding, newline
):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    clean = example.render(example.text.encode()).decode()
    assert example.render(saved(example.text)) == saved(clean)


@pytest.mark.parametrize(
    "untidy",
    [
        lambda text: text.replace("\n", " \t\n"),
        lambda text: f"\n\n{text}".replace("\n", "\n\n"),
        lambda text: re.sub(r"(: |=)", r" \1 ", text),
        str.rstrip,
    ],
    ids=["trailing-blanks", "empty-lines", "spaces", "no-last-line-end"],
)
def test_stray_blanks_change_nothing_but_blanks(example, untidy):
    after, clean = (example.render(text.encode()) for text in (untidy(example.text), example.text))
    assert b"".join(after.split()) == b"".join(clean.split())


@pytest.mark.parametrize(
    "mistype", [str.swapcase, "{}\N{NO-BREAK SPACE}".format, "\N{ZERO WIDTH SPACE}{}".format]
)
def test_a_name_in_other_case_or_with_an_invisible_mark_is_refused_by_name(example, mistype):
    before = example.text.replace(example.owned, mistype(example.owned))
    with pytest.raises(BadInput, match=example.owned):
        example.render(before.encode())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace("\n", "\r").encode(), "a lone CR"),
        (lambda text: text.encode("utf-16-le"), "not UTF-8"),
        (lambda text: text.encode() + b"\xf6\n", "not UTF-8"),
        (
            lambda text: text.encode() + b"\n" * input_limits.MAX_CONFIG_BYTES,
            "over the limit of 1 MiB",
        ),
    ],
    ids=["cr", "utf-16-without-mark", "latin-1", "too-large"],
)
def test_a_file_that_cannot_be_edited_safely_is_refused_with_the_cause(example, spoil, cause):
    with pytest.raises(BadInput, match=cause):
        example.render(spoil(example.text))


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("suffixes", "content", "cause"),
    [
        ((".yaml", ".yml"), ALIASES, "once aliases are expanded"),
        ((".json",), "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
        ((".yaml", ".yml"), "[" * 33 + "]" * 33, "nested more than 32 deep"),
        ((".pbtxt",), "a {" * 5000, "nested more than 32 deep"),
    ],
    ids=["aliases", "very-deep", "deep", "pbtxt"],
)
def test_nesting_and_aliases_are_limited(suffixes, content, cause):
    for example in (example for example in EXAMPLES if example.path.endswith(suffixes)):
        with pytest.raises(BadInput, match=cause):
            example.render(content.encode())


def test_json_has_the_same_limit_on_nesting_as_yaml():
    def nested(levels):
        return ('{"a":' * levels + "1" + "}" * levels).encode()

    assert json.loads(render("file", "a.json", nested(32), LLAMA, **SLOTS))["slots"] == 2
    with pytest.raises(BadInput, match="nested more than 32 deep"):
        render("file", "a.json", nested(33), LLAMA, **SLOTS)


def test_a_section_in_other_case_is_not_doubled():
    with pytest.raises(BadInput, match=r"has '\[Chat\]' and no '\[chat\]'"):
        render("llama-server", "a.ini", b"[Chat]\nmodel = /old\n", LLAMA)


def test_grps_takes_limits_in_quotes_and_triton_does_not():
    own = target("grps", "a.yml", server_conf="server.yml")
    conf = own.resolve("server.yml")

    def raised(text):
        before = {own.path: GRPS.encode(), conf: text.encode()}
        return (
            KINDS["grps"].config.render(own, before, compiled(fields={"users": 99}))[conf].decode()
        )

    quoted = "max_concurrency: '32'\nmax_connections: \"64\"\n"
    assert raised(quoted) == "max_concurrency: '99'\nmax_connections: \"99\"\n"
    with pytest.raises(BadInput, match=r"server\.yml, its max_concurrency is '1,000'"):
        raised("max_concurrency: 1,000\n")
    with pytest.raises(BadInput, match="line 1 has a number in quotes"):
        render("triton", "llm/config.pbtxt", b'max_batch_size: "8"', compiled())


def test_triton_gets_a_new_models_tokenizer_and_with_it_the_end_token():
    before = (
        TRITON + r'parameters {key: "tokenizer_dir" value {string_value: "/gr\303\266\u00dfe"}}'
    )

    def tokenizer(**fields):
        after = render("triton", "llm/config.pbtxt", before.encode(), compiled(fields=fields))
        return pbtxt.parameters(after.decode())["tokenizer_dir"]

    assert tokenizer() == "/größe"
    assert tokenizer(live_model=Model(id="org/other")) == "/s/chat/tokenizer-1/"


def test_trtllm_serve_loses_an_earlier_models_tokenizer_and_keeps_the_users():
    def tokenizer(path):
        after = render("trtllm-serve", "a.yaml", f"tokenizer: {path}\n".encode(), SERVED)
        return yaml.safe_load(after).get("tokenizer")

    assert (tokenizer("/s/chat/tokenizer-0"), tokenizer("/mine")) == (None, "/mine")


def test_grps_refuses_a_model_that_ends_with_another_token(tmp_path):
    def promoted(end_id):
        (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": end_id}))
        new = replace(compiled(), model=resolve.pin(str(tmp_path), tmp_path))
        after = render("grps", "a.yml", (SHIPPED / "grps.yml").read_bytes(), new)
        return trees.read(after.decode())["models"][0]["inferer_args"]

    assert promoted(128001)["end_token_id"] == 128001
    with pytest.raises(BadInput, match=r"end_token_id is 128001, but .* ends with 2\."):
        promoted(2)


def test_the_documented_servers_do_what_their_page_says():
    (grps,) = yaml.safe_load(pages.example("servers.md", "kind: grps"))
    del grps["path"]
    built = {
        v: compiled(fields={"toolchain": Toolchain(name="t", version=v)})
        for v in ("0.18.2", "0.17.0")
    }
    assert objection(new=built["0.18.2"], **grps) is None
    assert "runtime is 0.17.0, and the server's is 0.18.2" in objection(new=built["0.17.0"], **grps)

    grps |= yaml.safe_load(pages.example("servers.md", "expect:"))
    assert objection(new=built["0.18.2"], **grps) is None

    (endpoint,) = yaml.safe_load(pages.example("servers.md", "kind: sagemaker"))
    asked = json.loads(
        render(path="a.json", before=None, new=release("neuron", NEURON), **endpoint)
    )
    assert asked["image"].endswith(":0.4.5")
    assert asked["model_data"].startswith(f"{endpoint['model_data']}/chat/engine-")


@pytest.mark.parametrize("path", sorted(SHIPPED.iterdir()), ids=lambda path: path.name)
def test_a_shipped_config_can_be_promoted_to_and_keeps_its_comments(path):
    example = next(example for example in EXAMPLES if example.kind == path.stem)
    after = example.render(before := path.read_bytes())
    assert (after != before, after.count(b"#")) == (True, before.count(b"#"))
