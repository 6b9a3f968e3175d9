"""audit/verify.py gives the same verdict as the gateway's verifier, and names the same line."""

import ast
import asyncio
import json
import random
import sys

import pytest

from tests.audit.support import STANDALONE, fill, rechained, verify_both

ODD = [
    b"null",
    b"true",
    b"-1",
    b"1.0",
    b"1e999",
    b"NaN",
    b"9" * 30,
    b'""',
    b'"\\ud800"',
    b"[]",
    b"{}",
]


@pytest.fixture
def lines(store):
    async def write():
        await fill(store, 2)
        await store.evidence.rotate_key("ann")
        await fill(store, 2)

    asyncio.run(write())
    return store.lines()


def damaged(lines, chance):
    lines = list(lines)
    here, there = chance.randrange(len(lines)), chance.randrange(len(lines))
    line = lines[here]
    at = chance.randrange(len(line))
    match chance.randrange(8):
        case 0:
            lines[here] = line[:at] + bytes([line[at] ^ 1 << chance.randrange(8)]) + line[at + 1 :]
        case 1:
            del lines[here]
        case 2:
            lines.insert(here, lines[there])
        case 3:
            lines[here], lines[there] = lines[there], line
        case 4:
            lines[here:] = [line[:at]]
        case 5:
            lines = lines[here : there + 1]
        case 6:
            lines = rechained(lines[:here] + lines[here + 1 :])
        case 7:
            entry = json.loads(line)
            target = chance.choice([entry, entry[entry["action_type"]] or entry])
            target[chance.choice(sorted(target))] = "ODD"
            lines[here] = json.dumps(entry).encode().replace(b'"ODD"', chance.choice(ODD))
    return lines


def test_both_agree_on_a_sweep_of_damage(store, lines):
    chance, pem = random.Random(7), store.pem()
    checkpoints = [line for line in lines if b'"signature"' in line]
    failures = 0
    for _ in range(1000):
        saved = chance.sample(checkpoints, chance.randrange(3))
        failures += not verify_both(damaged(lines, chance), pem, saved).ok
    assert 850 < failures < 1000  # Some leave a sound range.


def test_a_truncated_empty_or_foreign_file_fails_naming_the_line(store, lines):
    files = [
        (1, []),
        (1, [b"\n"]),
        (1, [b"seq,timestamp\n", b"1,now\n"]),
        (1, [b'{"level": "info"}\n']),
        (1, [b"[" * 100_000]),
        (1, [lines[0].decode().encode("utf-16")]),
        (6, [*lines[:5], lines[5][:80]]),
        (6, lines[:6]),
    ]
    for number, content in files:
        assert verify_both(content, store.pem()).message.startswith(f"line {number}: ")


def test_it_imports_only_the_standard_library_and_cryptography():
    nodes = list(ast.walk(ast.parse(STANDALONE.read_text())))
    names = {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"cryptography"}
