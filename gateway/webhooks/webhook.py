"""What is stored about a webhook."""

from dataclasses import dataclass

from gateway.webhooks.events import is_among
from gateway.webhooks.formats import Format


@dataclass(frozen=True)
class Webhook:
    """A receiver of events. Its URL and its signing secret are in the vault."""

    id: str  # Never used again, unlike the name.
    name: str
    host: str  # The rest of the URL may be all that it takes to post there.
    events: tuple[str, ...]
    format: Format
    created_by: str
    created_at: str
    added_after: int  # The `seq` of the last record that it does not hear of.

    def takes(self, event_type: str) -> bool:
        return is_among(event_type, self.events)

    @property
    def vault_names(self) -> tuple[str, str]:
        """Of its URL, and of its secret."""
        return f"webhook:{self.name}:url", f"webhook:{self.name}:secret"
