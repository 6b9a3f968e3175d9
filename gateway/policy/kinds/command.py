"""Reads a shell line, or a list of words, into `context.command`.

tree-sitter-bash gives the structure. It was made for editors, and in odd cases drops text, or joins
or splits words unlike bash. So every byte of the line must be accounted for: each word, redirection
and gap between them has to have a plain form.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

from gateway.policy.kinds import Unreadable
from gateway.protocol import Json

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_PREFIX_WORDS = 64  # `prefixes` grows with its square.
MAX_MARKS = 1000  # So does tree-sitter's time on a bad line, and it holds the GIL.

_NOT_PLAIN = "is not a plain shell line"
_EXPANSION = "holds a variable, a substitution or an expansion; write the words out"
_REDIRECTION = "holds a redirection other than 2>&1 or to /dev/null"
_CONTROL_FLOW = "holds control flow or a subshell"
_ASSIGNMENT = "holds an assignment"
_CAUSES = {
    "&": 'runs a command in the background ("&")',
    "|&": _REDIRECTION,
    "$": _EXPANSION,
    "heredoc_redirect": _REDIRECTION,
    "herestring_redirect": _REDIRECTION,
    "variable_assignment": _ASSIGNMENT,
    "variable_assignments": _ASSIGNMENT,
    "declaration_command": _ASSIGNMENT,
    "unset_command": _ASSIGNMENT,
}
_GROUPS = ("program", "list", "pipeline", "redirected_statement", "command")
_SEPARATORS = (";", "&&", "||", "|")
_RESERVED = re.compile(
    r"!|\[\[|\]\]|\{|\}|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time"
    "|until|while"
)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_MARKS = re.compile(r"""[|&;<>(){}\[\]$`='"\n]""")
_SPACES = re.compile(r"(?:\\\n)*+[ \t](?:[ \t]|\\\n)*+")
_BLANK = re.compile(r"(?:[ \t\n]|\\\n)*+")
_ALLOWED_REDIRECT = re.compile(r"2>&1|[12&]?>>?[ \t]*/dev/null")
_PIECE = re.compile(
    r"""'(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\$`]|\\.|\$(?=[" ]))*+)"
    | \\(?P<escaped>[^\n])
    | (?P<bare>[^ \t\n|&;()<>$`'"\\]++|\$\Z)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_DOUBLE = re.compile(r'\\(?:\n|([$`"\\]))')
_TILDE = re.compile(r"~|\w+\+?=(?:.*:)?~")


def parse(line: str) -> list[Json]:
    """A record for each command of a shell line."""
    from tree_sitter import Parser

    if _CONTROL.search(line):
        raise Unreadable("holds a control character")
    if len(_MARKS.findall(line)) > MAX_MARKS:
        raise Unreadable(f"has more than {MAX_MARKS:,} operators, brackets, quotes and line ends")
    source = line.encode()
    root = Parser(_bash()).parse(source).root_node
    if root.has_error:
        raise Unreadable(_NOT_PLAIN)
    return list(map(record, _commands(root, source)))


def record(words: Sequence[str]) -> Json:
    """The record of one command, given as the words that its program gets."""
    if any("\0" in word for word in words):
        raise Unreadable("holds a control character")
    quoted = map(shlex.quote, words[:MAX_PREFIX_WORDS])
    return {
        "program": words[0],
        "prefixes": list(accumulate(quoted, "{} {}".format)),
        "words": list(dict.fromkeys(words)),
        "flags": list(dict.fromkeys(flag for word in words[1:] for flag in _flags(word))),
    }


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _commands(root: "Node", source: bytes) -> Iterator[list[str]]:
    words: list[str] = []
    position, last = 0, "separator"
    for role, node in _tokens(root):
        gap, text = source[position : node.start_byte].decode(), _text(node, source)
        continues = last in ("program", "argument", "redirect")
        if not _BLANK.fullmatch(gap):
            raise Unreadable(_NOT_PLAIN)
        if role in ("argument", "redirect"):
            # In `a2>/dev/null` and `{a}>/dev/null`, what the ">" touches matters.
            touches = not gap and text[0] == ">" and source[position - 1 : position].isalpha()
            if not (continues and (touches or _SPACES.fullmatch(gap))):
                raise Unreadable(_REDIRECTION if role == "redirect" else _NOT_PLAIN)
        elif role == "comment":
            if "\n" in text or (continues and not gap.replace("\\\n", "")):
                raise Unreadable(_NOT_PLAIN)
        else:
            is_new_line = last == "comment" or "\n" in gap.replace("\\\n", "")
            if (role == "separator") != (last != "separator" and not is_new_line):
                raise Unreadable(_NOT_PLAIN)
        if role == "redirect" and not _ALLOWED_REDIRECT.fullmatch(text):
            raise Unreadable(_REDIRECTION)
        if role == "program":
            yield from [words] if words else []
            words = []
        if role in ("program", "argument"):
            words.append(_word(text, is_program=role == "program"))
        position = node.end_byte
        last = last if role == "comment" and last == "separator" else role
    if source[position:].strip(b" \t\n"):
        raise Unreadable(_NOT_PLAIN)
    yield from [words] if words else []


def _tokens(root: "Node") -> Iterator[tuple[str, "Node"]]:
    """The words, redirections, separators and comments, in order. A chain nests deeply."""
    pending = [(root, False)]
    while pending:
        node, in_command = pending.pop()
        if node.type in _GROUPS:
            pending += [(child, node.type == "command") for child in reversed(node.children)]
        elif node.type in _SEPARATORS:
            yield "separator", node
        elif node.type == "comment":
            yield "comment", node
        elif node.type == "file_redirect":
            yield "redirect", node
        elif node.type == "command_name":
            yield "program", node
        elif in_command and node.type not in _CAUSES:
            yield "argument", node
        else:
            raise Unreadable(_CAUSES.get(node.type, _CONTROL_FLOW))


def _text(node: "Node", source: bytes) -> str:
    if not (text := source[node.start_byte : node.end_byte].decode()):
        raise Unreadable(_NOT_PLAIN)
    return text


def _word(text: str, *, is_program: bool) -> str:
    """The word without its quotes."""
    word = bare = ""  # In `bare`, each quoted piece is a space.
    position = 0
    while position < len(text):
        if not (piece := _PIECE.match(text, position)):
            raise Unreadable(_EXPANSION if set(text) & set("$`(") else _NOT_PLAIN)
        form, position = str(piece.lastgroup), piece.end()
        word += _ESCAPE_IN_DOUBLE.sub(r"\1", piece[form]) if form == "double" else piece[form]
        bare += piece[form] if form == "bare" else " "
    in_braces = bare.partition("{")[2].rpartition("}")[0]
    if "," in in_braces or ".." in in_braces or _TILDE.match(bare):
        raise Unreadable(_EXPANSION)
    if bare[0] == "#":
        raise Unreadable(_NOT_PLAIN)
    if is_program and _RESERVED.fullmatch(bare):
        raise Unreadable(_CONTROL_FLOW)
    if is_program and ("=" in bare or "[" in bare):  # Bash reads on after `a[`, past spaces.
        raise Unreadable(_ASSIGNMENT)
    return word


def _flags(word: str) -> list[str]:
    name = word.partition("=")[0]
    if not name.startswith("-") or name in ("-", "--"):
        return []
    return [name] if name.startswith("--") else [name, *(f"-{letter}" for letter in name[1:])]
