"""What a local server writes: bytes into lines, and lines into messages."""

import json
from itertools import pairwise

import pytest
from hypothesis import strategies as st

from gateway.upstream.rpc.messages import ServerMessage, messages_in
from gateway.upstream.transports.stdio import LineSplitter, LineTooLong
from tests.fuzz.support import edited, edits, fuzz, joined, one_of, texts, values

LIMIT = 6
answers = st.fixed_dictionaries(
    {
        "jsonrpc": st.just("2.0"),
        "id": st.integers(0, 99) | texts,
        "result": st.dictionaries(texts, values, max_size=2),
    }
)


def result_of(message):
    return {key: json.loads(bytes(raw).decode()) for key, raw in message.result.items()}


@fuzz(joined(b"\n", b"\r\n", b"a", b"bcd", b"\xc3\xa9", most=12), st.sets(st.integers(0, 30)))
def test_any_chunking_gives_the_same_lines_or_the_same_refusal(stream, cuts):
    splitter = LineSplitter(LIMIT)
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    lines = (line for chunk in chunks for line in splitter.feed(chunk))
    if max(map(len, stream.split(b"\n"))) > LIMIT:
        with pytest.raises(LineTooLong):
            list(lines)
    else:
        assert list(lines) == stream.split(b"\n")[:-1]


@fuzz(st.lists(answers, min_size=1, max_size=3), st.booleans(), one_of("", "\ufeff", " "))
def test_answers_are_read_as_they_were_written(sent, escaped, prefix):
    text = prefix + json.dumps(sent if sent[1:] else sent[0], ensure_ascii=escaped) + "\r"
    read = [(message.id, result_of(message)) for message in messages_in(text.encode())]
    assert read == [(answer["id"], answer["result"]) for answer in sent]


@fuzz(joined("\ud83d", "\ude00", "\\", "ud83d", "a", '"'))
def test_only_half_a_surrogate_pair_is_replaced(text):
    (message,) = messages_in(json.dumps({"id": 1, "result": {"text": text}}).encode())
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert result_of(message) == {"text": mended}


@fuzz(answers | st.lists(answers | values, max_size=3), edits)
def test_what_is_relayed_of_a_damaged_line_is_json_in_utf_8(sent, damage):
    for message in messages_in(edited(json.dumps(sent).encode(), damage)):
        assert message.id is None or type(message.id) in (int, str)
        if isinstance(message, ServerMessage):
            for raw in (message.result or {}).values():
                json.loads(bytes(raw).decode(), parse_int=str, parse_constant=pytest.fail)
