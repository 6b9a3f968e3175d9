"""Lays out the result of `policy diff`, for a terminal or as a comment on a pull request."""

import re
from collections.abc import Sequence
from typing import Any

from gateway.cli.output import labelled, table
from gateway.text import answer_text, cell_text, count_of, printable

_MAX_ROWS = 200
# These keep a comment under GitHub's limit of 65,536 characters.
_MAX_COMMENT_ROWS = 15
_MAX_COMMENT_EXAMPLES = 10
_MAX_CELL, _MAX_LINE = 120, 500

_VERDICTS = {
    "proved": "This does not widen access: that is proved for every sandbox, tool and call",
    "widens": "This widens access",
    "unknown": "This may widen access: there is neither a proof nor an example",
}
_TITLES = {
    "proved": "proved not to widen access",
    "widens": "widens access",
    "unknown": "may widen access",
}
_CAUSES = ("EFFECT", "WHAT", "CHANGE")
_CELLS = ("EFFECT", "WHO", "ACTION", "ON", "BEFORE", "AFTER")
_CUT_OFF = ("SANDBOX THAT LOSES EVERY TOOL", "WHY")
_GROUPS = ("calls", "before", "after", "rule", "sandbox", "tool", "example")
_CUT_SHORT = "This list is cut short. The verdict does not rest on it."


def text(found: Any) -> list[str]:
    lines = (
        _change_lines(found)
        if found["changed"]
        else [f"No change from revision {found['current']}"]
    )
    if replay := found.get("replay"):
        lines += ["", _replay_summary(replay)]
        lines += _short_table(tuple(map(str.upper, _GROUPS)), _groups(replay)) + _replay_notes(
            replay
        )
    return lines


def _change_lines(found: Any) -> list[str]:
    lines = _short_table(_CAUSES, _causes(found))
    if cells := _cells(found):
        lines += ["", *_short_table(_CELLS, cells), *[_CUT_SHORT] * found["more_cells"]]
    for example in found.get("examples", ()):
        lines += ["", f"Example for {example['subject'] or 'the change'}:"]
        lines += (f"  {line}" for line in labelled(_example(example)))
    if unknown := _unknown(found)[:_MAX_ROWS]:
        lines += ["", *(f"Unknown for {subject}: {reason}" for subject, reason in unknown)]
    if cut_off := list(found.get("cut_off", {}).items()):
        lines += ["", *_short_table(_CUT_OFF, cut_off)]
    return [*lines, "", _VERDICTS[_verdict(found)]]


def _short_table(header: tuple[str, ...], rows: list[Any]) -> list[str]:
    return table(header, rows[:_MAX_ROWS]) + _more(rows, _MAX_ROWS) if rows else []


def markdown(found: Any) -> list[str]:
    """Names come from whoever wrote the files, so each is in a code span."""
    title = _TITLES[_verdict(found)] if found["changed"] else "no change"
    lines = [f"### Policy: {title}", ""]
    if found.get("against_starter"):
        lines += ["> **No policy was ever applied, so this compares with the starter policy.**", ""]
    lines += [f"From revision `{found['current'][:12]}` to `{found['candidate'][:12]}`."]
    lines += _markdown_table(_CAUSES, _causes(found))
    if cut_off := list(found.get("cut_off", {}).items()):
        lines += ["", f"**{count_of(len(cut_off), 'sandbox')} would lose every tool:**", ""]
        lines += (f"- {_code(name)}: {_code(why)}" for name, why in cut_off[:_MAX_COMMENT_ROWS])
    examples = found.get("examples", [])
    for example in examples[:_MAX_COMMENT_EXAMPLES]:
        lines += ["", f"**Example** for {_code(example['subject'] or 'the change')}:", ""]
        lines += (
            f"- {label}: {_code(value, _MAX_LINE)}"
            for label, value in _example(example).items()
            if value
        )
    lines += ["", *more] if (more := _more(examples, _MAX_COMMENT_EXAMPLES)) else []
    for subject, reason in _unknown(found)[:_MAX_COMMENT_EXAMPLES]:
        lines += ["", f"**Unknown** for {_code(subject)}: {_code(reason, _MAX_LINE)}"]
    if cells := _cells(found):
        count = ("At least " if found["more_cells"] else "") + count_of(len(cells), "decision")
        lines += ["", f"<details><summary>{count} would change</summary>"]
        lines += [*_markdown_table(_CELLS, cells), "", "</details>"]
    if replay := found.get("replay"):
        lines += ["", _replay_summary(replay), *_markdown_table(_GROUPS, _groups(replay))]
        lines += (line for one in _replay_notes(replay) for line in ("", one))
    return lines


def _markdown_table(header: Sequence[str], rows: list[Any]) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    # A row's first cell is a word or a number of ours. A pipe ends a cell even in a code span.
    shown = (
        [str(first), *(re.sub(r"\\*\|", r"\\|", _code(str(one or "-"))) for one in others)]
        for first, *others in rows[:_MAX_COMMENT_ROWS]
    )
    lines = [
        "",
        line([one.capitalize() for one in header]),
        line(["---"] * len(header)),
        *map(line, shown),
    ]
    more = _more(rows, _MAX_COMMENT_ROWS)
    return [*lines, *[""] * len(more), *more] if rows else []


def _code(value: str, limit: int = _MAX_CELL) -> str:
    value = printable(value)
    value = value if len(value) <= limit else f"{value[:limit]}..."
    fence = "`" * (min(set(range(1, limit)) - set(map(len, re.findall("`+", value)))))
    return f"{fence} {value} {fence}" if "`" in value else f"`{value}`"


def _more(rows: Sequence[object], shown: int) -> list[str]:
    return [f"and {len(rows) - shown:,} more; see --json"] if len(rows) > shown else []


def _verdict(found: Any) -> str:
    """A gateway of an earlier release gives none."""
    return str(found.get("verdict") or ("unknown" if found["widened"] else "proved"))


def _causes(found: Any) -> list[Any]:
    return [(one["direction"], one["subject"], one["change"]) for one in found["causes"]]


def _unknown(found: Any) -> list[tuple[str, str]]:
    return [(one["subject"], one["reason"]) for one in found["causes"] if one.get("reason")]


def _cells(found: Any) -> list[Any]:
    return [
        (
            *(one[key] for key in ("direction", "who", "action", "item")),
            *(cell_text(one[key]) for key in ("before", "after")),
        )
        for one in found["cells"]
    ]


def _example(example: Any) -> dict[str, str]:
    return {
        "Call": example["text"],
        "Before": answer_text(example["before"]),
        "After": answer_text(example["after"]),
        "Note": example["note"],
    }


def _groups(replay: Any) -> list[Any]:
    return [tuple(group[key] for key in _GROUPS) for group in replay["groups"]]


def _replay_summary(replay: Any) -> str:
    others = f" and {count_of(replay['others'], 'other decision')}" if replay.get("others") else ""
    return (
        f"Replayed {count_of(replay['calls'], 'call')}{others}: {replay['changed']:,} would change "
        f"({replay['widened']:,} to something looser), {replay['unknown']:,} unknown"
    )


def _replay_notes(replay: Any) -> list[str]:
    lines = []
    if replay["ungrouped"]:
        lines.append(f"Not grouped (too many groups): {count_of(replay['ungrouped'], 'call')}")
    if replay["unknown"]:
        lines.append(
            "Unknown: the outcome depends on values that were not recorded, or were masked. "
            "A profile with `record_arguments: true` records arguments, but never results."
        )
    return lines
