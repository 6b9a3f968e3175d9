"""Tells the forms of `--url` apart."""

from gateway.registry.drafts import Draft
from gateway.registry.spec import ServerFields
from gateway.settings import Settings


class Sources:
    def __init__(self, settings: Settings) -> None:
        pass

    async def resolve(self, draft: Draft, given: ServerFields) -> None:
        """Point the draft at what `given.url` stands for. Other options are applied after."""
        draft.point_at_url(given.url or "")
