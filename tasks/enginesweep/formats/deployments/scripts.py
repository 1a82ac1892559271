"""Follows a shell script's variables up to each server that it starts. It runs nothing."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from enginesweep.formats.deployments import screening
from enginesweep.formats.deployments.branches import KEYWORDS, Branches, outcome
from enginesweep.formats.deployments.deployment import (
    Launch,
    Word,
    blaming,
    blaming_line,
    require_few,
    unknown,
)
from enginesweep.formats.deployments.variables import Variables
from enginesweep.servers.manifest import find, programs, shell
from enginesweep.servers.manifest.words import ShellWord

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.ASCII | re.DOTALL)
_DECLARATIONS = ("export", "declare", "local", "readonly", "typeset")
_HERE_DOCUMENT = re.compile(
    r"""^[ \t]*+cat(?=[^\n>]*+>[ \t]*+(?P<file>[^\s<]++))[^\n<]*+<<-?[ \t]*+(?P<quote>['"]?)"""
    r"""(?P<end>\w++)[^\n]*+\n(?P<text>.*?)(?:^\t*+(?P=end)$|\Z)""",
    re.MULTILINE | re.DOTALL,
)
_SERVICE_KEY = re.compile(r"^(?:(ExecStart=)-?|Environment=)", re.MULTILINE)
_SERVICE_COMMENTS = re.compile(r"(?<=\\\n)(?:[ \t]*+[#;].*+\n)++")


@dataclass(frozen=True)
class StartedServer:
    launch: Launch
    written: Sequence[shell.Word]
    """The command as it stands in the script."""


@dataclass
class Script:
    text: str
    folder: Path
    place: Callable[[int], str]
    """The file and the line of a position in the text."""
    variables: Variables
    exported: set[str] = field(default_factory=set)
    before_the_shell: Callable[[str], str] = str
    """What Kubernetes or Compose makes of a word first."""
    depth: int = 0

    def words(self, written: str, *, split: bool = True) -> list[str]:
        return self.variables.words(self.before_the_shell(written), split=split)

    def raw(self, word: shell.Word) -> str:
        return self.text[word.start : word.end]


def _commands(text: str) -> Iterator[tuple[list[shell.Word], list[shell.Word] | None, str]]:
    """Yields each command, the items of the array that it assigns, and the text before it."""
    end = 0
    for statement in shell.statements(text):
        before, end = text[end : statement.words[0].start], statement.end
        yield statement.words, statement.items, re.sub("#.*", "", before)


def _is_keyword(word: shell.Word) -> bool:
    return word.text in KEYWORDS and len(word.text) == word.end - word.start


def _assign(script: Script, word: shell.Word, items: list[shell.Word] | None) -> str | None:
    """Returns the variable's name, if the word assigns one."""
    if not (found := _ASSIGNMENT.fullmatch(script.raw(word)) or _ASSIGNMENT.fullmatch(word.text)):
        return None
    name, appends, value = found.groups()
    old = script.variables.values.get(name, "") if appends else ""
    if items is None or value:
        script.variables.set(name, old + " ".join(script.words(value, split=False)))
    else:
        new = [text for item in items for text in script.words(script.raw(item))]
        script.variables.set(name, *filter(None, [old]), *new)
    return name


def _container(start: Sequence[str], folder: Path) -> tuple[dict[str, str], dict[str, Path]]:
    """Returns the variables and the mounts that the words before a server give it."""
    env, mounts = {}, {}
    for flag, word in zip(["", *start], start, strict=False):
        if re.match("--(env|volume)=", word):
            flag, _, word = word.partition("=")
        if flag in ("-v", "--volume") and len(paths := word.split(":")) > 1:
            mounts[paths[1]] = folder / re.sub("^\0(PWD)?\0/?", "", paths[0])
        elif assigned := _ASSIGNMENT.fullmatch(word):
            env[assigned[1]] = assigned[3]
        elif flag in ("-e", "--env"):
            env[word] = unknown(word)
    return env, mounts


def _files(script: Script, end: int) -> dict[str, str]:
    """Returns the configs that the script writes before this position."""
    return {
        PurePosixPath("".join(script.words(found["file"]))).name: found["text"]
        if found["quote"]
        else script.variables.text(script.before_the_shell(found["text"]))
        for found in _HERE_DOCUMENT.finditer(script.text, 0, end)
    }


def _started(script: Script, command: list[shell.Word]) -> Iterator[StartedServer]:
    place = script.place(command[0].start)
    with blaming(place):
        filled = [(text, word) for word in command for text in script.words(script.raw(word))]
    require_few(len(filled), place)
    texts, variables = [text for text, _ in filled], script.variables
    server, inner = programs.server_in(texts), programs.script_in(texts)
    if texts[:1] == ["eval"] and not server:
        texts, inner = ["eval", " ".join(texts[1:])], 1
    if not server and (inner is None or script.depth >= find.MAX_SHELLS):
        return
    own, mounts = _container(texts[: server.first_argument if server else inner], script.folder)
    env = {name: variables.values[name] for name in variables.values if name in script.exported}
    env |= {name: variables.given[name] for name in env.keys() & variables.given.keys()} | own
    screening.hide_secrets(variables.values)
    if server:
        rest = filled[server.first_argument :]
        words = [Word(text, script.place(word.start)) for text, word in rest]
        raw = " ".join(map(script.raw, command))
        notes = ["The script is started without arguments."] if re.search(r"\$\{?@", raw) else []
        launch = Launch(server.program, words, place, script.folder, env=env, mounts=mounts)
        with blaming(place):
            files = _files(script, command[0].start)
        yield StartedServer(replace(launch, files=files, notes=notes), command)
    elif inner is not None:
        inherited = replace(variables, values=dict(env))
        nested = Script(texts[inner], script.folder, lambda _: place, inherited, set(env))
        for found in servers(replace(nested, depth=script.depth + 1)):
            yield StartedServer(replace(found.launch, mounts=mounts), command)


def _carry_out(
    script: Script, command: list[shell.Word], items: list[shell.Word] | None
) -> Iterator[StartedServer]:
    first = command[0].text
    if first == "unset":
        for word in command[1:]:
            script.variables.values.pop(word.text, None)
    elif first in _DECLARATIONS or all(_ASSIGNMENT.match(word.text) for word in command):
        for word in command:
            with blaming(script.place(word.start)):
                name = _assign(script, word, items)
            script.exported |= {name or word.text} if first == "export" else set()
    else:
        yield from _started(script, command)


def servers(script: Script) -> Iterator[StartedServer]:
    """Yields the servers, but for those in a branch that is known not to be taken."""
    branches, commands = Branches(script.variables.values), list(_commands(script.text))
    require_few(max([len(commands), *(len(one) for one, _, _ in commands)]), script.place(0))
    last_test: list[bool | None] = []  # Its result, if the command before was one.
    for (command, items, before), after in zip_longest(commands, (c[2] for c in commands[1:])):
        keywords = [word.text for word in takewhile(_is_keyword, command)]
        place = script.place(command[0].start)
        command, result = command[len(keywords) :], None
        if is_test := bool(command and command[0].text in ("[", "[[", "test")):
            with blaming(place):
                words = [" ".join(script.words(script.raw(w), split=False)) for w in command]
            result = None if "!" in keywords else outcome(words)
        is_joined = bool(re.search(r"&&|\|\|", after or ""))
        with blaming(place):
            branches.enter(keywords, None if is_joined else result, ends_case=";;" in before)
        # As in `[ -n "$A" ] && B=1`. Any other command before `&&` is taken to succeed.
        if is_guarded := "||" in before or ("&&" in before and bool(last_test)):
            known = next(iter(last_test), None)
            branches.enter(["if"], known if known is None or "&&" in before else not known)
        if command and not is_test and branches.may_run:
            yield from _carry_out(script, command, items)
        if is_guarded:
            branches.enter(["fi"], None)
        last_test = [None] if is_guarded and is_test else [result] if is_test else []


def server_for(line: find.CommandLine) -> dict[str, Any]:
    """Returns the entry of `promote.servers` that edits this command line."""
    return {"kind": "manifest"} | ({"select": dict(line.select)} if line.select else {})


def with_defaults_noted(launch: Launch, variables: Variables) -> Launch:
    texts = " ".join(word.text for word in launch.words)
    taken = [name for name, text in variables.defaults_taken.items() if text in texts]
    names = ", ".join(f"${name}" for name in taken)
    note = [f"The file's defaults hold for {names} (--var)."] if taken else []
    return replace(launch, notes=[*launch.notes, *note])


def launches(content: str, path: Path, given: Mapping[str, str]) -> list[Launch]:
    """Returns the servers of a script, or of a systemd unit."""
    text = content
    if re.search(r"^\[Service\]", content, re.MULTILINE):
        text = _SERVICE_KEY.sub(lambda key: "" if key[1] else "export ", content)
        # Unlike a shell, systemd continues a line across comments.
        text = _SERVICE_COMMENTS.sub(lambda lines: "\\\n" * lines[0].count("\n"), text)

    def place(position: int) -> str:
        return f"{path}:{text.count(chr(10), 0, position) + 1}"

    variables, editable = Variables(given), {}
    with blaming_line(path):
        lines = find.servers(find.command_lines(text, script=True))
        for each in lines:
            each.require_intact()
    if find.is_script(path.name, content):
        lines = [one for one in lines if one.program]
        editable = {w.span[0]: one for one in lines if isinstance(w := one.start[-1], ShellWord)}
    found = []
    for number, one in enumerate(servers(Script(text, path.parent, place, variables)), 1):
        line = next((editable[w.start] for w in one.written if w.start in editable), None)
        server = server_for(line) if line else None
        words = line.arguments if line else None
        launch = replace(one.launch, names=[str(number)], server=server, editable=words)
        found.append(with_defaults_noted(launch, variables))
    return found
