"""A server's message may hold more values than the gateway could afford to decode."""

import msgspec
import pytest

from gateway import protocol
from gateway.settings import Settings
from gateway.upstream.failures import BadAnswer
from gateway.upstream.listing import fetch_kind
from gateway.upstream.rpc.messages import Unreadable, messages_in

HALF = b"[%b0]" % (b"0," * (protocol.MAX_SERVER_MARKS // 2))
DENSE = b"[%b,%b]" % (HALF, HALF)


def test_a_result_is_relayed_but_never_decoded():
    (message,) = messages_in(rb'{"id":1,"result":{"a":%b,"b":"\ud83d"}}' % DENSE)
    assert bytes(message.result["a"]) == DENSE
    assert protocol.field(message.result, "b") == "\ufffd"
    with pytest.raises(protocol.MALFORMED, match="too many values"):
        protocol.field(message.result, "a")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (b'{"id":1,"error":{"code":1,"data":%b}}', [Unreadable(1, False)]),
        (b'{"id":1,"result":{"a":%b,"b":NaN}}', [Unreadable(1, False)]),
        (b'{"id":1,"method":"ping","params":{"a":%b}}', [Unreadable(1, True)]),
        (b'{"method":"notifications/message","params":{"data":%b}}', []),
    ],
)
def test_anything_else_only_says_which_request_it_ends(template, expected):
    assert messages_in(template % DENSE) == expected


@pytest.mark.parametrize(("size", "taken"), [(1000, 1000), (1001, 0)])
def test_a_batch_is_bounded(size, taken):
    assert len(messages_in(protocol.encode([{"id": 1, "result": {}}] * size))) == taken


@pytest.mark.anyio
async def test_the_pages_of_a_list_count_together():
    async def fetch(method, params):
        page = msgspec.Raw(b'[{"name":"a","examples":%b}]' % HALF)
        return {"tools": page, "nextCursor": None if params else "next"}

    with pytest.raises(BadAnswer, match="more than 2,000,000 commas and brackets"):
        await fetch_kind("server", "tools", fetch, Settings())


@pytest.mark.parametrize("more", [b"0", DENSE], ids=["sparse", "dense"])
def test_the_fields_of_a_result_are_bounded(more):
    def read(count):
        fields = b"".join(b'"%d":0,' % number for number in range(count - 1))
        return messages_in(b'{"id":1,"result":{%b"more":%b}}' % (fields, more))[0]

    assert len(read(200_000).result) == 200_000
    assert read(200_001) == Unreadable(1, False)


@pytest.mark.parametrize("more", [b"0", DENSE], ids=["sparse", "dense"])
def test_half_pairs_are_mended_up_to_a_bound(more):
    def read(count):
        return messages_in(b'{"id":1,"result":{"a":"%b","b":%b}}' % (rb"\ud83d" * count, more))[0]

    assert protocol.field(read(100_000).result, "a") == "\ufffd" * 100_000
    assert read(100_001) == Unreadable(1, False)
