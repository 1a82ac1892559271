"""A deployment's file as people save it: `new --from` and a promotion agree on what it says."""

import json
import shlex
import subprocess
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from enginesweep.core.errors import BadInput
from enginesweep.formats import deployments
from support.deployables import release, render
from support.manifests import DEPLOYMENT, FILES, IMAGE, STATEFUL_SET, WINNER, workload

SCRIPT = "#!/bin/sh\nvllm serve org/m \\\n  --served-model-name a \\\n  --max-num-seqs 64\n"
DOCKER = SCRIPT.replace("vllm serve", f"docker run --gpus all \\\n  -p 80:8000 {IMAGE}")
SERVICE = f"services:\n  chat:\n    image: {IMAGE}\n    command: "


def edit(content, flags, name="a.yaml"):
    return render("manifest", name, content, release("vllm", flags, options=flags))


def read(folder, content, name="a.yaml"):
    (path := folder / name).write_text(content)
    return deployments.read(path)


SLIPS = {
    "trailing blank": (SCRIPT.replace("a \\", "a \\ "), "line 3 has a blank after its backslash"),
    "before the image": (DOCKER.replace("all \\", "all \\\t"), "line 2 has a blank after"),
    "in a container": (STATEFUL_SET.replace("64 \\", "64 \\ "), "line 19 has a blank after"),
    "trailing comment": (SCRIPT.replace("a \\", "a \\ # b"), "line 3 has a blank after"),
    "folded": (f"{SERVICE}>\n      m \\\n      --seed 1\n", "line 5 has a blank after"),
    "no backslash": (SCRIPT.replace("a \\", "a"), "line 4 starts with a flag"),
    "comment": (SCRIPT.replace("  --served", "  # --served"), "line 4 starts with a flag"),
    "empty line": (SCRIPT.replace("a \\", "a \\\n"), "line 5 starts with a flag"),
    "cmd.exe": (DOCKER.replace("\\", "^"), "line 3 starts with a flag"),
    "powershell": (SCRIPT.replace("\\", "`"), "line 2 ends in a backtick"),
    "dash": (SCRIPT.replace("--max", "\u2013max"), r"line 4 has U\+2013"),
    "dash in a list": (DEPLOYMENT.replace("--max-num", "\u2014max-num"), r"line 31 has U\+2014"),
    "space": (SCRIPT.replace("seqs 64", "seqs\xa064"), r"line 4 has U\+00A0"),
    "quotes": (SCRIPT.replace("name a", "name \u201ca\u201d"), r"line 3 has U\+201C"),
    "joined": (STATEFUL_SET * 2, "line 24 has the key 'apiVersion' for the second time"),
    "joined marks": (f"a: 1\n\ufeff---\n{STATEFUL_SET}", "byte-order mark in line 2"),
    "key twice": (workload("args: [a]\nargs: [b]\n"), "'args' twice"),
    "conflict": (workload("args: [m]\n") + "<<<<<<< HEAD\na: 1\n", "merge conflict in line 13"),
    "tab": (workload("args: [m]\n").replace("  template", "\ttemplate"), "line 6 with spaces"),
    "template value": (DEPLOYMENT.replace('gpu: "2"', "gpu: {{ .Values.gpus }}"), "Helm template"),
    "template line": ("{{- $a := 1 }}\n" + DEPLOYMENT, "Helm template"),
}


@pytest.mark.parametrize(("content", "message"), SLIPS.values(), ids=SLIPS)
def test_a_slip_that_would_lose_flags_is_named(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)
    with pytest.raises(BadInput, match=message):
        edit(content.encode(), {"max_num_seqs": 8})


def as_list(content):
    """As `kubectl get` prints it, with the applied text in an annotation."""
    items = json.loads(json.dumps(list(yaml.safe_load_all(content))))
    for item in items:
        applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(item)}
        item["metadata"]["annotations"] = applied
    return {"kind": "List", "apiVersion": "v1", "items": items}


CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: own}\ndata: {MODEL: org/m}\n---\n"
LISTED = as_list(
    CONFIG_MAP
    + workload("args: [$(MODEL), --max-num-seqs=64]\nenvFrom: [{configMapRef: {name: own}}]")
)
SOUND = {
    "list": yaml.safe_dump(LISTED),
    "list on one line": json.dumps(LISTED),
    "compose": f"{SERVICE}|\n      org/m\n      --max-num-seqs 64\n      --seed 1\n",
    "case": SCRIPT + 'case "$1" in\n  --help) echo \u201chelp\u201d ;;\n  -v) : ;;\nesac\n',
    "escaped blank": SCRIPT + "cut -d\\  -f1 a | tr \\  _\n",
    "here-document": SCRIPT + "cat <<END | tee flags\n--seed 1\nEND\n",
}


@pytest.mark.parametrize("content", SOUND.values(), ids=SOUND)
def test_what_only_looks_like_a_slip_is_read_and_edited(tmp_path, content):
    found = read(tmp_path, content)
    assert (found.model.text, found.baseline) == ("org/m", {"max_num_seqs": 64})
    after = edit(content.encode(), {"max_num_seqs": 96}).decode()
    assert read(tmp_path, after).baseline == {"max_num_seqs": 96}
    assert sum(old != new for old, new in zip(content, after, strict=True)) == 2


def test_a_units_command_goes_on_past_a_comment(tmp_path):
    unit = "[Service]\nExecStart=vllm serve org/m \\\n# --seed 1 \\\n  --max-num-seqs 64\n"
    assert read(tmp_path, unit, "chat.service").baseline == {"max_num_seqs": 64}


def test_a_placeholder_is_no_value(tmp_path):
    with pytest.raises(BadInput, match=r"a\.yaml:12: is a template"):
        read(tmp_path, workload("args: [m, --max-num-seqs, '{{ seqs }}']"))


def test_a_tab_goes_only_into_a_string_that_can_hold_it():
    after = edit(f"{SERVICE}m\n".encode(), {"dtype": "a\tb"})
    assert yaml.safe_load(after)["services"]["chat"]["command"] == "m --dtype 'a\tb'"
    with pytest.raises(BadInput, match="a tab or a line break cannot go into this string"):
        edit(f"{SERVICE}'m'\n".encode(), {"dtype": "a\tb"})


values = st.text("ab1 '\"\\$`#;&|<>(){}[]*?~!:,=%ö空😀", min_size=1, max_size=6).map("v{}".format)
some_flags = st.dictionaries(st.sampled_from(["tokenizer", "dtype", "chat_template"]), values)
savings = st.tuples(
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([("", "utf-8"), *(("\ufeff", f"utf-{n}") for n in ("8", "16-le", "16-be"))]),
)


def saved(content, saving):
    end, (mark, encoding) = saving
    return (mark + content.replace("\n", end)).encode(encoding)


def words_of(flags):
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in flags.items() if value)
    return [word for pair in pairs for word in pair]


@given(
    old=some_flags,
    new=some_flags,
    gone=st.sampled_from([{}, {"tokenizer": None}, {"dtype": None}]),
    gap=st.sampled_from([" ", "\t", " \\\n  ", "\\\n\t"]),
    tail=st.sampled_from(["", "\n", " # größe\n", " 2>&1 | cat\n\n"]),
    saving=savings,
)
def test_a_shell_gets_a_scripts_edited_flags_and_the_rest_stays(old, new, gone, gap, tail, saving):
    head = "#!/bin/sh\n# Größe\nvllm() { printf '%s\\0' \"$@\"; }\nvllm serve org/m"
    before = head + "".join(gap + shlex.quote(word) for word in words_of(old)) + tail

    after = edit(before.encode(), new := new | gone).decode()

    passed = subprocess.run(["sh", "-c", after], capture_output=True, check=True).stdout.decode()
    assert passed.split("\0")[2:-1] == words_of(old | new)
    assert after.startswith(head)
    assert after.endswith(tail)
    assert edit(after.encode(), new) == after.encode()
    assert edit(saved(before, saving), new) == saved(after, saving)


@given(
    old=some_flags,
    new=some_flags,
    style=st.sampled_from([None, "'", '"', "|", ">"]),
    saving=savings,
)
def test_compose_gets_a_strings_edited_flags_and_the_rest_stays(old, new, style, saving):
    command = shlex.join(["org/m", *words_of(old)]).replace("$", "$$")
    data = {"services": {"chat": {"image": IMAGE, "command": command, "tty": "a"}}}
    before = "# Größe\n" + yaml.safe_dump(data, default_style=style, width=30, allow_unicode=True)

    after = edit(before.encode(), new).decode()

    command = yaml.safe_load(after)["services"]["chat"]["command"]
    assert "$" not in command.replace("$$", "")
    assert shlex.split(command.replace("$$", "$")) == ["org/m", *words_of(old | new)]
    assert after.startswith(before[: before.index("command")])
    assert after.endswith(before[before.index("image") :])
    assert edit(after.encode(), new) == after.encode()
    assert edit(saved(before, saving), new) == saved(after, saving)


@settings(max_examples=settings().max_examples // 3)  # Each has many edits.
@given(content=st.sampled_from([*FILES.values(), DOCKER]), data=st.data())
def test_a_damaged_file_is_refused_or_edited_for_good(tmp_path, content, data):
    scraps = st.sampled_from([*"\"'\\\n\t #:-[]{}&*|>$\x85\u2028\ufeff", "", "\n---\n", "? "])
    for _ in range(data.draw(st.integers(1, 2))):
        at = data.draw(st.sampled_from(range(len(content))))
        content = content[:at] + data.draw(scraps) + content[at + data.draw(st.integers(0, 9)) :]
    with suppress(BadInput):
        read(tmp_path, content)
    try:
        after = edit(content.encode(), WINNER)
    except BadInput:
        return
    assert edit(after, WINNER) == after
