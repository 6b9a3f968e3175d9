"""Guesses the figures that a call will meet in its transaction, to spare a read before it.

A wrong guess costs time and nothing else, since the transaction reads the stored figures.
"""

from collections.abc import Set

from gateway.policy.trackers.tally import EXACT, Figures, Key, Tally, Values

_MAX_KEPT = 20_000  # Tallies and values.


class ExpectedFigures:
    """The figures as this process last read them, with the calls that it has decided since."""

    def __init__(self) -> None:
        self._figures: dict[Key, Figures] = {}
        self._seen: set[tuple[Key, str]] = set()

    def get(self, key: Key, digests: Set[str]) -> Figures | None:
        figures = self._figures.get(key)
        if figures and digests and all((key, one) in self._seen for one in digests):
            return Figures(figures.count, figures.sum, figures.distinct, seen=True)
        return figures

    def add(self, key: Key, values: Values, *, with_digests: bool) -> None:
        """Allow for a call that is about to be counted."""
        if figures := self._figures.get(key):
            new = {(key, one) for one in values.digests} - self._seen if with_digests else ()
            self._seen.update(new)
            total = EXACT.add(figures.sum, values.sum)
            self._figures[key] = Figures(figures.count + 1, total, figures.distinct + len(new))
            self._trim()

    def correct(self, key: Key, tally: Tally, digests: Set[str]) -> None:
        """Take a tally as it was just read, with the sightings of these digests."""
        self._trim()
        unseen = tally.unseen(digests)
        self._seen.difference_update([(key, one) for one in unseen])
        self._seen.update([(key, one) for one in digests - unseen])
        self._figures[key] = Figures(tally.count, tally.sum, tally.distinct)

    def _trim(self) -> None:
        if len(self._figures) + len(self._seen) > _MAX_KEPT:
            self._figures, self._seen = {}, set()
