"""The shipped and documented examples work as they stand, and the docs name only what exists.

A fenced block is checked here if it is a config or a list of commands. `text` is for output and
diagrams. Any other block names its test above it: `<!-- tested by test_file.py::test_name -->`.
"""

import ast
import itertools
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
import typer
import yaml

from enginesweep.backends import BACKENDS
from enginesweep.cli.main import app
from enginesweep.core.config.promote import Server
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.formats import catalogue, document, notifiers_file, sweep_file
from enginesweep.models import resolve
from enginesweep.servers import KINDS
from enginesweep.steps.plan.preview import preview
from enginesweep.steps.plan.request import Request
from support import pages
from support.pages import PAGES, ROOT

CONFIGS = ROOT / "include/configs"
OPEN_MODELS = "HuggingFaceTB/"
BLOCKS = [block for page in PAGES for block in pages.blocks(page)]
CONFIG_BLOCKS = [b for b in BLOCKS if b.language in ("yaml", "json") and not b.test]
SHELLS = ("sh", "console")
HOST = {
    "model": "org/model",
    "spaces": [{"backend": "llama-cpp", "usd_per_hour": 1}],
    "workloads": [{"input_tokens": 64, "output_tokens": 16, "concurrency": 1}],
}
"""The sweep that a fragment is put into."""
OF_THIS_HOST = re.compile(
    "^The Hub is not asked|model's files are out of reach|is not on this host|must reach the store"
)
"""Warnings that are about where a sweep is planned, and not about the sweep."""
HOST_SERVER = {"kind": "llama-server", "path": "models.ini", "check": "http://127.0.0.1:8000"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def is_foreign(block):
    data = yaml.safe_load(block.text)
    return any(reader.recognises(data) for reader in sweep_file.READERS.values())


def is_whole_sweep(block):
    data = yaml.safe_load(block.text)
    keys = set(data) if isinstance(data, dict) else set()
    return is_foreign(block) or "from" in keys or keys >= set(HOST)


def saved(block, folder):
    """It lies among the shipped sweeps. What it loads is shipped, or else stands above it."""
    sweeps = shutil.copytree(CONFIGS, folder / "configs") / "sweeps"
    loads = yaml.safe_load(block.text).get("from")
    if loads and not (loaded := sweeps / loads).exists():
        shipped = [file.read_text() for file in CONFIGS.rglob(Path(loads).name)]
        above = [b for b in CONFIG_BLOCKS if b.page == block.page and b.line < block.line]
        found = shipped or [b.text for b in above if is_foreign(b)]
        assert found, f"{loads} is neither shipped nor shown"
        loaded.parent.mkdir(parents=True, exist_ok=True)
        loaded.write_text(found[-1])
    (path := sweeps / f"example.{block.language}").write_text(block.text)
    return path


def load_fragment(text, folder, monkeypatch):
    """With the reader of the file that it is a part of."""
    (path := folder / "fragment.yaml").write_text(text)
    data = document.read(path).data
    items = data if isinstance(data, list) else [data]
    keys = set(items[0])
    if text.startswith("# hardware.yaml"):
        path.rename(folder / "hardware.yaml")
        monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(folder))
        return catalogue.entries()
    if "use" in keys:
        path.rename(folder / "notifiers.yaml")
        return notifiers_file.load(folder)
    if "backend" in keys:
        data = {"spaces": items}
    elif "output_tokens" in keys:
        data = {"workloads": items}
    elif "kind" in keys:
        data = {"promote": {"servers": items}}
    elif keys <= set(Server.model_fields):
        data = {"promote": {"servers": [HOST_SERVER | item for item in items]}}
    else:
        known = isinstance(data, dict) and keys & set(Sweep.model_fields)
        assert known, "this is no config that test_docs.py knows. Name its test above it."
    path.write_text(json.dumps(HOST | data))
    return sweep_file.load_all(path)


@pytest.fixture
def require_clean_plans(monkeypatch):
    """Gated models are planned as with the Hub out of reach, from the table of shapes."""
    pin = resolve.pin

    def pin_if_open(reference, *arguments, **keys):
        if not reference.startswith(OPEN_MODELS):
            raise Unavailable("The Hub is not asked.")
        return pin(reference, *arguments, **keys)

    monkeypatch.setattr(resolve, "pin", pin_if_open)

    def require(path):
        previews = [preview(Request.of_file(file)) for file in sweep_file.load_all(path)]
        assert sum(len(shown.candidates) for shown in previews) > 1
        for shown in previews:
            model, spaces = shown.plan.model, shown.plan.sweep.spaces
            assert model.commit or not model.id.startswith(OPEN_MODELS)
            assert {entry.candidate.space for entry in shown.candidates} == set(range(len(spaces)))
            assert [text for text in shown.plan.warnings if not OF_THIS_HOST.search(text)] == []
            # TensorRT-LLM's options depend on each other, so a grid of them has holes.
            assert [why for c, why in shown.excluded if c.backend != "tensorrt-llm"] == []

    return require


@pytest.mark.llama
@pytest.mark.parametrize("path", sweep_file.files_in(CONFIGS), ids=lambda path: path.name)
def test_a_shipped_example_plans_cleanly(require_clean_plans, path):
    require_clean_plans(path)


@pytest.mark.llama
@pytest.mark.parametrize("block", list(filter(is_whole_sweep, CONFIG_BLOCKS)), ids=str)
def test_a_documented_sweep_plans_cleanly(require_clean_plans, tmp_path, block):
    require_clean_plans(saved(block, tmp_path))


@pytest.mark.parametrize("block", CONFIG_BLOCKS, ids=str)
def test_a_documented_config_loads(tmp_path, monkeypatch, block):
    if is_whole_sweep(block):
        assert sweep_file.load_all(saved(block, tmp_path))
    else:
        assert load_fragment(block.text, tmp_path, monkeypatch)


def commands_in(block):
    """The words of each command, without the variables that are set before it."""
    lines = block.text.replace("\\\n", " ").splitlines()
    if block.language != "sh":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    for line in lines:
        yield from split_commands(line)


def split_commands(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;>")
    lexer.whitespace_split = True
    for words in re.split(r"\0(?:&&?|\|\|?|;)\0", "\0".join(lexer)):
        words = re.sub(r"^(\w+=[^\0]*(\0|$))*|(\0[12])?\0>.*", "", words)
        if words:
            yield words.split("\0")


def require_cli(words, is_mention):
    """A mention in running text may leave out the arguments."""
    root = typer.main.get_command(app)
    name, *arguments = words or ["--help"]
    if name.startswith("-"):
        assert name in ("--help", "-h", *(flag for p in root.params for flag in p.opts))
    elif not (name.isupper() and is_mention):
        assert name in root.commands, f"there is no command '{name}'"
        arguments = [word.strip("[]") for word in arguments if word not in ("...", "--help")]
        arguments = ["1" if word == "N" else word for word in arguments]
        try:
            root.commands[name].make_context(name, arguments)
        except Exception as error:
            lacks = type(error).__name__ == "MissingParameter" or "requires an arg" in str(error)
            if not (lacks and (is_mention or "--help" in words)):
                raise AssertionError(f"enginesweep {shlex.join(words)}: {error}") from None


def require_compose(words):
    services = yaml.safe_load((ROOT / "docker-compose.yaml").read_text())["services"]
    profiles = {name for service in services.values() for name in service.get("profiles", ())}
    for word, following in itertools.pairwise(words):
        if word == "--profile":
            assert following in profiles
        elif word in ("exec", "logs", "restart") and not following.startswith("-"):
            assert following in services


def is_checked(words, is_mention=False):
    """Fails for a command that is ours and would not work. False for another's program."""
    program, *arguments = words
    match Path(program).name or program:
        case "enginesweep":
            require_cli(arguments, is_mention)
        case "make":
            targets = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.M)
            assert {word for word in arguments if re.fullmatch(r"\w[\w-]*", word)} <= set(targets)
        case "docker" if arguments[:1] == ["compose"]:
            require_compose(arguments)
            if "enginesweep" in arguments:
                require_cli(arguments[arguments.index("enginesweep") + 1 :], is_mention)
        case "python" | "python3" if arguments and arguments[0].startswith("benchmarks/"):
            script = (ROOT / arguments[0]).read_text()
            flags = [word.partition("=")[0] for word in arguments if word.startswith("--")]
            assert [flag for flag in flags if f'"{flag}"' not in script] == []
        case "python" | "python3":
            return arguments[:2] in (["-m", "venv"], ["-m", "pip"])
        case other:
            return other in ("cd", ".", "source", "export", "mkdir", "git", "pip", "uv")
    return True


@pytest.mark.parametrize("block", [b for b in BLOCKS if b.language in SHELLS], ids=str)
def test_documented_commands_exist_and_parse(block):
    try:
        commands = list(commands_in(block))
    except ValueError:  # A quote that spans lines.
        commands = []
    others = [words[0] for words in commands if not is_checked(words)]
    assert block.test or (commands and not others), f"name the test of {others} above the block"


@each_page
def test_commands_in_running_text_exist_and_parse(page):
    for span in re.findall(r"`([^`]+)`", pages.prose(page)):
        if re.match(r"(\w+=\S* )*(\S*/)?(enginesweep|make|docker compose|python3?) ", span):
            for words in split_commands(span.replace("\\|", "|").replace("\n", " ")):
                is_checked(words, is_mention=True)


@pytest.mark.parametrize(
    "line",
    [
        "enginesweep plna chat",
        "enginesweep plan",
        "A=1 enginesweep run chat --max-trials 0",
        "cd x && enginesweep run chat --trials 3",
        "docker compose exec worker-cpu enginesweep status --all",
        "docker compose exec worker enginesweep status",
        "make tests",
        "python benchmarks/parsing.py --no-such-flag",
    ],
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises(AssertionError):
        list(map(is_checked, split_commands(line)))


def test_a_wrong_fragment_would_be_noticed(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="Did you mean 'max_trials'"):
        load_fragment("search: {max_trails: 3}", tmp_path, monkeypatch)


def examples_read_by(test):
    """The page and the words of each `pages.example` in a test, or in what it names of its file."""
    file, _, name = test.partition("::")
    defined = {}
    for node in ast.parse((ROOT / "tests" / file).read_text("utf-8")).body:
        if isinstance(node, ast.FunctionDef):
            defined[node.name] = node
        elif isinstance(node, ast.Assign):
            defined[ast.unparse(node.targets[0])] = node.value
    assert name in defined, f"there is no test {test}"
    unvisited = dict(defined)
    waiting = [unvisited.pop(name)]
    while waiting:
        for node in ast.walk(waiting.pop()):
            match node:
                case ast.Call(ast.Attribute(ast.Name("pages"), "example"), arguments):
                    yield [ast.literal_eval(defined.get(ast.unparse(a), a)) for a in arguments]
                case ast.Name(used) | ast.arg(used) if used in unvisited:
                    waiting.append(unvisited.pop(used))


def require_tested(page):
    for block in pages.blocks(page):
        if block.test:
            examples = examples_read_by(block.test)
            read = [words for name, words in examples if page in pages.parts_of(name)]
            assert any(words in block.text for words in read), f"{block}: its test never reads it"
        elif block.language == "text":
            assert not re.match(r"(\$ )?enginesweep \w", block.text), f"{block}: mark it as sh"
        else:
            assert block.language in ("yaml", "json", *SHELLS), f"{block}: name its test above it"
    unseen = re.search(
        r"^[ >]*(```|~~~|<pre|<!-- tested by).*|\n\n    +\S.*", pages.prose(page), re.M
    )
    assert not unseen, f"{page.name}: {unseen[0].strip()!r} belongs to no block of three backticks"


@each_page
def test_every_block_has_a_test(page):
    require_tested(page)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("```python\npass\n```", "name its test"),
        ("```\nenginesweep plan\n```", "name its test"),
        ("```text\n$ enginesweep plna\n```", "mark it as sh"),
        ("~~~sh\nenginesweep plna\n~~~", "belongs to no block"),
        ("Run:\n\n    enginesweep plna", "belongs to no block"),
        ("<!-- tested by test_docs.py::test_gone -->\n```python\npass\n```", "there is no test"),
        (
            "<!-- tested by formats/test_sweep_file.py::test_the_documented_prompts_file -->\n"
            "```jsonl\n{}\n```",
            "never reads it",
        ),
    ],
    ids=range(7),
)
def test_an_untested_example_would_be_noticed(tmp_path, content, message):
    (page := tmp_path / "sweep-file.md").write_text(content)
    with pytest.raises(AssertionError, match=message):
        require_tested(page)


def variables_in(paths):
    """Without the suffixes by which a worker tells releases of TensorRT-LLM apart."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    # That a variable is described in host/settings.py does not show that it is read.
    text = re.sub(r"^VARIABLES = \{$.*?^\}", "", text, flags=re.DOTALL | re.MULTILINE)
    names = re.findall(r"ENGINESWEEP_[A-Z0-9_]*[A-Z0-9]", text)
    return {re.sub(r"(?<=_TENSORRT_LLM)_.*", "", name) for name in names}


def test_the_documented_variables_are_those_that_are_read():
    folders = ("tasks", "dags", "plugins", "docker")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    read = variables_in([*sources, ROOT / "docker-compose.yaml", *ROOT.glob("docker/*.*")])
    for_development = variables_in([ROOT / "Makefile", *ROOT.glob("benchmarks/*.py")])
    documented = variables_in(PAGES)
    assert read - documented == set()
    assert documented - read - for_development == set()


def links_in(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", pages.prose(page)):
        yield page.parent / (path or page.name), heading


def test_each_generated_table_stands_once_and_no_backend_or_kind_of_server_lacks_its_own():
    """`make docs` checks that a table is current, but cannot miss one that no page asks for."""
    calls = [
        call for page in PAGES for call in re.findall(r"\[\[\[cog (.*) ]]]", pages.prose(page))
    ]
    assert [call for call, count in Counter(calls).items() if count > 1] == []
    assert {"keys()", "commands()", "flags()", "settings()"} <= set(calls)
    for function, keys in (
        ("backend_keys", {name: BACKENDS[name].Settings for name in BACKENDS}),
        ("server_keys", {name: KINDS[name].config.Settings for name in KINDS}),
    ):
        shown = Counter(own for name, own in keys.items() if f'{function}("{name}")' in calls)
        assert shown == Counter(set(keys.values())), "those that share their keys share a table"


@each_page
def test_links_lead_somewhere(page):
    for path, heading in links_in(page):
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", pages.prose(path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
