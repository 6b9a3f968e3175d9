"""Reads the manual's Markdown pages: their code, links and headings."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "audit/README.md",
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md")),
]
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_CODE_SPAN = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class Block:
    """A fenced code block."""

    language: str
    text: str


def blocks(page):
    found = _FENCED.findall((ROOT / page).read_text())
    return [Block(language, textwrap.dedent(text)) for language, text in found]


def code_spans(page):
    return [" ".join(span.split()) for span in _CODE_SPAN.findall(_prose(page))]


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = []
    for target in re.findall(r"\]\(([^)\s]+)\)", _CODE_SPAN.sub("", _prose(page))):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            found.append((((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor))
    return found


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)$", _prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def _prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())
