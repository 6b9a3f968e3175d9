"""Signs one message as Standard Webhooks says, and posts it."""

import asyncio
import secrets
from collections.abc import Callable

import httpx2
import standardwebhooks

from gateway import __version__, clock
from gateway.errors import Unreachable
from gateway.protocol import encode
from gateway.secrets.vault import SecretUnusable, Vault
from gateway.settings import Settings
from gateway.upstream.transports.ssrf import guarded_client
from gateway.webhooks.events import Event
from gateway.webhooks.formats import FORMATS
from gateway.webhooks.webhook import Webhook


class NotDelivered(Unreachable):
    """The receiver did not take a message. The text never quotes its URL."""

    def __init__(self, problem: str, retry_after: int = 0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class Sender:
    """Makes one attempt at a delivery."""

    def __init__(self, vault: Vault, own_url: Callable[[], str], settings: Settings) -> None:
        self._vault = vault
        self._own_url = own_url
        self._timeout = settings.webhook_timeout

    async def send(self, webhook: Webhook, message_id: str, event: Event) -> None:
        try:
            url, secret = (self._vault.reveal(name, webhook.id) for name in webhook.vault_names)
        except SecretUnusable as error:
            raise NotDelivered(f"{error.problem}; remove the webhook, and add it again") from None
        body = encode(FORMATS[webhook.format](event, self._own_url() + event.page))
        now = clock.now()
        headers = {
            "content-type": "application/json",
            "user-agent": f"cedargate/{__version__}",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(secret).sign(message_id, now, body),
        }
        response = await self._post(url, body, headers)
        if not response.is_success:
            wait = response.headers.get("retry-after", "")
            seconds = int(wait[:9]) if wait.isdecimal() else 0
            raise NotDelivered(f"the receiver answered HTTP {response.status_code}", seconds)

    async def _post(self, url: str, body: bytes, headers: dict[str, str]) -> httpx2.Response:
        """Redirects are not followed, and the answer's body is not read."""
        try:
            async with (
                asyncio.timeout(self._timeout),
                guarded_client(public_only=False, timeout=None) as http,
                http.stream("POST", url, content=body, headers=headers) as response,
            ):
                return response
        except TimeoutError:
            problem = f"no answer came in {self._timeout:g} s (CEDARGATE_WEBHOOK_TIMEOUT)"
        except httpx2.ConnectError as error:
            problem = f"cannot connect to the receiver: {error}"
        except httpx2.HTTPError as error:
            problem = f"the exchange with the receiver failed ({type(error).__name__})"
        raise NotDelivered(problem)


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(12)}"
