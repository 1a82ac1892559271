"""Finding the servers' command lines in a deployment's file."""

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.servers import trees
from enginesweep.servers.manifest import containers, find, shell
from support.manifests import DEPLOYMENT, FILES, IMAGE, workload


def only_server(content, **keys):
    (line,) = find.servers(find.command_lines(content, **keys))
    return line


@pytest.mark.parametrize("name", FILES)
def test_every_shape_gives_the_same_server(name):
    line = only_server(FILES[name])
    said = " ".join(line.arguments).replace("=", " ").replace("_", "-")
    assert (line.program, line.select) == ("vllm", {"name": "chat"})
    assert line.accelerators * line.container.pods == 2
    for flag in ("--max-num-seqs 64", "--tensor-parallel-size 2", "--max-model-len 8192"):
        assert flag in said
    assert said.endswith("--enforce-eager")


def test_a_command_line_knows_its_place_and_its_surroundings():
    line = only_server(DEPLOYMENT)
    assert line.title == "document 2, Deployment chat, container server"
    assert DEPLOYMENT.splitlines()[line.line - 1].strip() == "- org/m"
    assert containers.image(line.container) == IMAGE
    assert line.env == {"LENGTH": "8192", "HF_TOKEN": None}
    assert line.node_labels == {"node.kubernetes.io/instance-type": ("g6e.12xlarge",)}


def test_select_names_only_what_tells_servers_apart():
    two = "command: [sh, -c, 'vllm serve a & vllm serve b']\n"
    parts = [
        workload("args: [m]\n"),
        workload("args: [m]\n", "StatefulSet"),
        workload(two, name="b"),
    ]
    assert [line.select for line in find.command_lines("---\n".join(parts))] == [
        {"name": "chat", "kind": "Deployment"},
        {"name": "chat", "kind": "StatefulSet"},
        {"name": "b", "command": "1"},
        {"name": "b", "command": "2"},
    ]


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ('a \'b c\' "d\\"e" f\\ g', [["a", "b c", 'd"e', "f g"]]),
        ("a \\\n  b\\\n c # it's d\ne", [["a", "b", "c"], ["e"]]),
        ("a \\\r\n b\r\nc", [["a", "b"], ["c"]]),
        ("a && b | c; (d) &", [["a"], ["b"], ["c"], ["d"]]),
        ("a 1 2>&1 >log b &>>all", [["a", "1", "b"]]),
        ('a $(b "c d" | e) "${F:-g h}" `i j`', [["a", '$(b "c d" | e)', "${F:-g h}", "`i j`"]]),
        ("cat <<-'END' >f\nvllm serve it's\n\tEND\nb x#y", [["cat"], ["b", "x#y"]]),
    ],
)
def test_a_script_is_split_as_a_shell_splits_it(script, wanted):
    assert [[word.text for word in command] for command in shell.commands(script)] == wanted


@pytest.mark.parametrize(
    ("script", "program", "arguments"),
    [
        ('N=${N:-4}\nX="--a $N"\nvllm serve "$M" $X \'$N\'', "vllm", ["$M", "--a", "4", "$N"]),
        (f"docker run --name llama-server -v /vllm:/v {IMAGE} m", "vllm", ["m"]),
        ("docker run i bash -c 'python -m sglang.launch_server --tp 2'", "sglang", ["--tp", "2"]),
        ("pip install -U x\n./serve --slots 2\nwait", None, ["--slots", "2"]),
    ],
)
def test_a_script_gives_its_server_with_its_variables_filled_in(script, program, arguments):
    line = only_server(script, script=True)
    assert (line.program, line.arguments) == (program, arguments)


@pytest.mark.parametrize(
    "content", ["#!/bin/sh\na b\nc d", "#!/bin/sh\nA=(a b c d)", workload("args: a b c d")]
)
def test_splitting_stops_at_the_limit_on_words(monkeypatch, content):
    monkeypatch.setattr(shell, "MAX_SCRIPT_WORDS", 3)
    with pytest.raises(BadInput, match="over 3 words"):
        find.command_lines(content, script=content.startswith("#!"))


def test_documents_are_counted_without_the_empty_ones():
    content = "%YAML 1.2\n---\na: |\n  ---\n---\n# none\n--- {b: 1}\n...\nc: 1\n---\n"
    found = trees.documents(content)
    assert [(one.number, one.first_line) for one in found] == [(1, 1), (2, 7), (3, 9)]
    assert [list(trees.read(one.text)) for one in found] == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\n---\nb: 1\nc: [\n", "line 5"),
        ("a:\n  {{- if .Values.b }}\n  c: 1\n", "Helm template"),
        ("#!/bin/sh\nA=aaaa\n" + "A=$A$A\n" * 60 + "vllm serve $A", "variables make a word"),
        ("#!/bin/sh\n" + "vllm serve m\n" * 600, "over 500 command lines"),
        ("#" * (2 << 20), "over the limit"),
        ("---\na: 1\n" * 2001, "over 2,000 documents"),
    ],
    ids=["syntax", "template", "doubling", "many", "large", "documents"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, message):
    with pytest.raises(BadInput, match=message):
        _ = find.command_lines(content, script=find.is_script("a", content))[0].arguments
