"""Sets a command line's flags by their names, in the spelling that the file has."""

import re
from collections.abc import Sequence

from enginesweep.backends.server_flags.syntax import Flag, FlagEdit, Syntax, flag_of, options_of
from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Scalar
from enginesweep.core.option_data import as_data
from enginesweep.servers.lookalikes import refuse_lookalike
from enginesweep.servers.manifest import nodes, production_stack
from enginesweep.servers.manifest.edit import Editor
from enginesweep.servers.manifest.find import CommandLine

# Helm reads every number as a float, and prints one from here on with an exponent.
_HELM_INTEGERS = range(10**6)
_DEFAULT = re.compile(r"\$\{\w+:?[-=]")
"""A variable with a default, which may be overridden from outside the file."""


def options(line: CommandLine, syntax: Syntax) -> Options:
    """Returns what the server gets, by option."""
    return options_of(syntax.parse(line.arguments))


def certain_options(line: CommandLine, syntax: Syntax) -> Options:
    """Returns `options`, but leaves a variable as it is written if only its default is known."""
    written = options_of(_found(line, syntax))
    return options(line, syntax) | {o: v for o, v in written.items() if _DEFAULT.search(str(v))}


def is_same(one: Scalar, other: Scalar) -> bool:
    """Tells whether two values are equal. JSON may have any layout, and a switch is not 1."""
    return as_data(one) == as_data(other) and isinstance(one, bool) == isinstance(other, bool)


def value_of(edit: FlagEdit, syntax: Syntax) -> Scalar:
    return options_of(syntax.parse(edit.words)).get(edit.option)


def _found(line: CommandLine, syntax: Syntax) -> list[Flag]:
    return syntax.parse([word.text for word in line.words])


def set_flags(editor: Editor, syntax: Syntax, edits: Sequence[FlagEdit]) -> None:
    """Makes the command line say what the edits say, or raises BadInput."""
    # Additions come first, so that a list or a script is never empty in between.
    for edit in sorted(edits, key=lambda edit: not edit.words):
        if editor.line.container.form == "production-stack":
            _set_in_chart(editor, syntax, edit)
        else:
            _set(editor, syntax, edit)
    now = options(editor.line, syntax)
    for edit in edits:
        is_chart_default = editor.line.container.form == "production-stack" and (
            flag_of(edit.option) == production_stack.PREFIX_CACHING and not edit.words
        )
        if not is_chart_default and not is_same(now.get(edit.option), value_of(edit, syntax)):
            raise BadInput(
                f"{editor.line.title} gets {flag_of(edit.option)} from a variable, which cannot "
                "be edited. Write the flag on the command line."
            )


def _set(editor: Editor, syntax: Syntax, edit: FlagEdit) -> None:
    what, words = flag_of(edit.option), [editor.escaped(word) for word in edit.words]
    found, is_there = _found(editor.line, syntax), False
    for flag in reversed(found):
        if flag.option == edit.option and words and _change(editor, syntax, flag, edit, words):
            is_there = True
        # A server takes either a whole JSON value or its dotted keys, and drops the other.
        elif f"{flag.option}.".startswith(f"{edit.option}."):
            editor.remove_words(what, flag.start, flag.end)
        elif words and flag.option and edit.option.startswith(f"{flag.option}."):
            whole = flag_of(flag.option)
            raise BadInput(f"{what} would replace all of its {whole}. Sweep that as a whole.")
    if words and not is_there:
        found = _found(editor.line, syntax)
        if any(word.text.startswith(f"{what} ") for word in editor.line.words):
            raise BadInput(f"{what} and its value are one word, which no server takes. Split it.")
        names = [word.text.partition("=")[0] for word in editor.line.words]
        others = (names[flag.start] for flag in found if flag.option != edit.option)
        if words[0].startswith("--"):
            refuse_lookalike(words[0].partition("=")[0], (name for name in others if "--" in name))
        # vLLM merges dotted flags only if they start alike, and otherwise drops some.
        whole, dot, _ = edit.option.partition(".")
        for sibling in (flag for flag in found if dot and flag.option.startswith(whole + dot)):
            words[0] = names[sibling.start].partition(".")[0] + dot + words[0].partition(".")[2]
        valued = [flag for flag in found if flag.option and not isinstance(flag.value, bool)]
        is_joined = valued and all(flag.end - flag.start == 1 for flag in valued)
        is_pair = len(words) == 2 and words[0].startswith("--")
        editor.append_words(what, ["=".join(words)] if is_joined and is_pair else words)


def _change(editor: Editor, syntax: Syntax, flag: Flag, edit: FlagEdit, words: list[str]) -> bool:
    """Changes a flag where it stands. Returns False if it needs another number of words."""
    line, wanted = editor.line, value_of(edit, syntax)
    old = [word.text for word in line.words[flag.start : flag.end]]
    filled = syntax.parse(line.filled_words()[flag.start : flag.end])
    has_default = any(map(_DEFAULT.search, old))
    if len(filled) == 1 and is_same(filled[0].value, wanted) and not has_default:
        return True
    name, equals, _ = old[0].partition("=")
    if isinstance(wanted, bool) or isinstance(flag.value, bool):
        new = words
    elif len(old) == 1 and len(words) == 2:
        new = [f"{name}={words[1]}" if equals else old[0][:2] + words[1]]  # As in -O3.
    elif len(words) == 1:  # Its value looks like a flag, and so follows `=`.
        new = [f"{name}={words[0].partition('=')[2]}"]
    else:
        new = [name, *words[1:]]
    if len(new) > len(old):
        return False
    if len(new) < len(old):
        editor.remove_words(name, flag.start + len(new), flag.end)
    for index, word in enumerate(new, flag.start):
        editor.replace_word(name, index, word)
    return True


def _fits(key: production_stack.Key, value: Scalar) -> bool:
    """Tells whether the chart's schema takes the value, and its template passes it on as it is."""
    if isinstance(value, bool):
        return key.holds == "switch or opposite" or (key.holds == "switch" and value)
    if isinstance(value, int):
        return key.holds in ("integer", "number") and value in _HELM_INTEGERS
    return key.holds == ("number" if isinstance(value, float) else "text")


def _set_in_chart(editor: Editor, syntax: Syntax, edit: FlagEdit) -> None:
    """Uses the chart's own key for a flag that has one, unless `extraArgs` has the flag."""
    flag, value, spec = flag_of(edit.option), value_of(edit, syntax), editor.line.container.node
    key, caching = production_stack.KEYS.get(flag), production_stack.PREFIX_CACHING
    is_extra = any(found.option == edit.option for found in _found(editor.line, syntax))
    own = options_of(syntax.parse(production_stack.arguments(spec))).get(edit.option)
    fits = key is not None and value is not None and _fits(key, value)
    is_in_config = not fits or (key and key.path[0] == production_stack.CONFIG)
    if edit.words and is_in_config and flag != caching and not production_stack.has_config(spec):
        editor.put(production_stack.KEYS[caching].path, True)  # Or the first key turns it off.
    if is_extra or not fits:
        _set(editor, syntax, edit)
    if key is None or is_same(own, value):
        return
    has_key = nodes.at(editor.line.container.node, *key.path) is not None
    if flag == caching and value is None:
        if own is False:  # The chart cannot leave the flag out, and vLLM's default is on.
            editor.put(key.path, True)
    elif fits and (has_key or not is_extra):
        editor.put(key.path, value)
    elif has_key:
        editor.put(key.path, None)
