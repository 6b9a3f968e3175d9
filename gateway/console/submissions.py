"""Makes a form act once, however often a browser sends it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from starlette.responses import Response

from gateway import clock
from gateway.console.sessions import TOKEN_LIFETIME
from gateway.errors import Conflict, Unavailable
from gateway.store.once import OnceOnly

_REPLAY_SECONDS = 300
_REFUSE_FOR = TOKEN_LIFETIME  # No session lasts longer, and its forms end with it.


class Submissions:
    """The forms that have acted. A handler that changed something answers with a redirect."""

    def __init__(self, once: OnceOnly) -> None:
        self._once = once
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._redirects: dict[str, Response] = {}

    async def run(self, key: str, act: Callable[[], Awaitable[Response]]) -> Response:
        """A repeat gets the first one's redirect. Later, or on another replica, it is refused."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key in self._redirects:
                return self._redirects[key]
            await self._claim(key)
            try:
                response = await act()
                if "location" in response.headers:
                    self._redirects[key] = response
                    loop = asyncio.get_running_loop()
                    loop.call_later(_REPLAY_SECONDS, self._redirects.pop, key)
                return response
            finally:
                if key not in self._redirects:  # A preview or a refusal may be asked for again.
                    with suppress(Unavailable):
                        await self._once.release(key)

    async def _claim(self, key: str) -> None:
        # While the database takes no writes, forms that only read must still work.
        with suppress(Unavailable):
            if not await self._once.spend(key, clock.timestamp(clock.now() + _REFUSE_FOR)):
                raise Conflict("this form was sent before, so it was not acted on again")
