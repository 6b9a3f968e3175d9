"""Lists how two revisions differ, and which rules each difference bears on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gateway import clock
from gateway.policy import expressions
from gateway.policy.compile.declarations import kind_of
from gateway.policy.compile.profiles import Profile
from gateway.policy.compile.rules import Rule
from gateway.policy.compile.trackers import differences
from gateway.policy.context import accessed
from gateway.policy.context.keys import FOUND, PAST
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import PROFILE, Entity, Uid
from gateway.protocol import canonical
from gateway.workbench.normalized import NormalizedRevision, level_of

Direction = Literal["widens", "may widen", "does not widen"]
# Something outside the rules that a rule can read: a sort and a name, such as ("tracker", "spent").
# With None for the name, it may be any of that sort.
Input = tuple[str, object]

_PARTS = {"attribute": "attrs", "tag": "tags"}
_KINDS = ("permit", "approval", "operator's approval", "forbid")


@dataclass(frozen=True, eq=False)
class Edit:
    """One difference between two revisions."""

    subject: str
    change: str
    rules: tuple[Rule, ...] = ()  # Those that it adds, removes or rewrites.
    alters: Input | None = None
    entity: Uid | None = None  # The entity or profile that it is made to.
    direction: Direction | None = None  # Set if it follows without a look at the rules.
    reason: str = ""  # Why that is "may widen".


class Edits:
    """All the differences between two revisions."""

    def __init__(self, old: NormalizedRevision, new: NormalizedRevision) -> None:
        self.old, self.new = old, new
        before, after = (set(one.meanings.values()) for one in (old, new))
        self.removed = [rule for rule, meaning in old.meanings.items() if meaning not in after]
        self.added = [rule for rule, meaning in new.meanings.items() if meaning not in before]
        self.kept = [rule for rule, meaning in new.meanings.items() if meaning in before]
        self.to_rules = list(_rule_edits(self.removed, self.added))
        self.to_profiles = list(_profile_edits(old, new))
        self.to_entities = list(_entity_edits(old, new))
        self.all = [*self.to_rules, *self.to_profiles, *self.to_entities]
        for more in (_declaration_edits, _issuer_edits, _detector_edits, _tracker_edits):
            self.all += more(old, new)
        self.altered = self._spread({edit.alters for edit in self.all if edit.alters})
        readers = set(self._reading(self.altered))
        # Their text is the same, but their result can differ.
        self.affected = [rule for rule in self.kept if rule in readers]

    @cached_property
    def retyped(self) -> set[Input]:
        """The attributes and tags that have a value of another type, on some entity."""
        found = set()
        for edit in self.to_entities:
            if edit.alters and edit.entity and (part := _PARTS.get(edit.alters[0])):
                entities = (one.entities.get(edit.entity, {}) for one in (self.old, self.new))
                was, now = (_types_in(one.get(part, {}).get(edit.alters[1])) for one in entities)
                found |= {edit.alters, (edit.alters[0], None)} if was - now and now else set()
        return found

    @property
    def to_examine(self) -> list[Edit]:
        """Those that the prover is asked about. Of one that surely widens, it gives an example."""
        return [
            one
            for one in self.all
            if not one.direction or (one.entity and one.direction == "widens")
        ]

    def rules_of(self, edit: Edit) -> list[Rule]:
        """Those whose result it can change."""
        return [*edit.rules, *self._reading(self.altered_by(edit))]

    def altered_by(self, edit: Edit) -> set[Input]:
        return self._spread({edit.alters} if edit.alters else set())

    def affects(self, expression: Expression) -> bool:
        return bool(self.altered) and not self.altered.isdisjoint(inputs_of(expression))

    def _spread(self, altered: set[Input]) -> set[Input]:
        """With each tracker whose rules read one of these, since it may count other calls."""
        altered = altered | {(sort, None) for sort, _ in altered}
        trackers = {("tracker", one.tracker.name) for one in self._reading(altered) if one.tracker}
        return altered if trackers <= altered else self._spread(altered | trackers)

    def _reading(self, inputs: Iterable[Input]) -> list[Rule]:
        return list(dict.fromkeys(rule for one in inputs for rule in self._readers.get(one, ())))

    @cached_property
    def _readers(self) -> dict[Input, list[Rule]]:
        found = defaultdict(list)
        for rule in (*self.removed, *self.new.policy.rules):
            own = [("tracker", rule.tracker.name)] if rule.tracker else []
            for one in {*own, *inputs_of(rule.condition)}:
                found[one].append(rule)
        return found


def inputs_of(expression: Expression) -> Iterator[Input]:
    for node in expressions.walk(expression):
        operator, body = expressions.parts(node)
        if operator == "in" or (operator == "is" and "in" in body):
            groups = body.get("right") or body["in"]
            yield from (
                ("group", expressions.entity_literal(one)) for one in groups.get("Set", [groups])
            )
        elif operator in (".", "has"):
            yield "attribute", body["attr"]
        elif operator in ("getTag", "hasTag"):
            name = body["right"].get("Value")
            yield "tag", name if isinstance(name, str) else None
    context = accessed.AccessedPaths()
    accessed.collect(expression, context, "")
    yield from (("context", key) for key in ([None] if context.whole else context.keys))
    past = context.keys.get(PAST) or accessed.AccessedPaths()
    reads_any = context.whole or past.whole or past.has_tested
    yield from (("tracker", name) for name in ([None] if reads_any else past.keys))


def _rule_edits(removed: list[Rule], added: list[Rule]) -> Iterator[Edit]:
    def edit(change: str, rule: Rule, *also: Rule) -> Edit:
        return Edit(f"rule {rule.id}", f"{change} ({rule.file}:{rule.line})", (rule, *also))

    gone = [rule for rule in removed if not rule.tracker]
    by_id, rewritten = {rule.id: rule for rule in gone}, set()
    for rule in (rule for rule in added if not rule.tracker):
        kind = _kind_of(rule)
        if was := by_id.get(rule.id):
            rewritten.add(was)
            old_kind = _kind_of(was)
            yield edit(
                f"{kind} changed" if kind == old_kind else f"{old_kind} becomes {kind}", rule, was
            )
        else:
            yield edit(f"{kind} added", rule)
    yield from (edit(f"{_kind_of(rule)} removed", rule) for rule in gone if rule not in rewritten)


def _kind_of(rule: Rule) -> str:
    if rule.masks:
        return "mask"
    kind = _KINDS[level_of(rule)]
    return f"forbid without {kind}" if rule.effect == "forbid" and not rule.denies else kind


def _tracker_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    for name in old.policy.trackers | new.policy.trackers:
        for change in _tracker_changes(name, old, new):
            yield Edit(f"tracker {name}", change, alters=("tracker", name))


def _tracker_changes(name: str, old: NormalizedRevision, new: NormalizedRevision) -> Iterator[str]:
    was, now = old.policy.trackers.get(name), new.policy.trackers.get(name)
    if was is None or now is None:
        yield "removed" if was else "added"
        return
    for annotation in differences(was, now):
        effect = "" if annotation == "within" else ", so it starts afresh"
        yield f"@{annotation} becomes {now.annotations[annotation] or 'none'}{effect}"
    before, after = (one.policy.track_rules[name] for one in (old, new))
    if was.on == now.on and old.meanings_of(before) != new.meanings_of(after):
        yield f"which calls it counts changed ({after[0].file}:{after[0].line})"
    read, still_read = (one.policy.figures_read.get(name, set()) for one in (old, new))
    if "sum" in read - still_read:
        yield "its sum is no longer read, so a call needs no number"


def _declaration_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    before, after = _declared(old), _declared(new)
    for pattern, key, value in sorted(before ^ after):
        kind = {"base": "path", "dialect": "sql"}.get(key) or kind_of(key)
        change = f"{key} {value} {'added' if (pattern, key, value) in after else 'removed'}"
        yield Edit(f"arguments of {pattern}", change, alters=("context", kind))


def _declared(revision: NormalizedRevision) -> set[tuple[str, str, str]]:
    found = set()
    for entry in revision.policy.declarations:
        options = {"base": [entry.base], "dialect": [entry.dialect]}
        for key, values in (*entry.arguments.items(), *options.items()):
            found |= {(entry.pattern, key, value) for value in values if value}
    return found


def _detector_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    before, after = ({one.detector: one for one in each.policy.scanner.own} for each in (old, new))
    for name in before | after:
        if before.get(name) != after.get(name):
            change = "added" if name not in before else "changed" if name in after else "removed"
            yield Edit(f"detector {name}", change, alters=("context", FOUND))


def _issuer_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    """The first entry that matches wins, so even a removal can give a job another sandbox."""

    def in_doubt(subject: str, change: str) -> Edit:
        reason = "a job may get another sandbox than before, and the solver does not compare claims"
        return Edit(subject, change, direction="may widen", reason=reason)

    before, after = ({one.id: one for one in each.policy.issuers} for each in (old, new))
    was_later: set[str] = set()  # The issuers of later entries that stay.
    for key, entry in reversed(before.items()):
        subject, change = f"issuer {entry.label}", "removed, which cuts its jobs off"
        if key in after:
            was_later.add(entry.issuer)
        elif entry.issuer in was_later:
            yield in_doubt(subject, change)
        else:
            yield Edit(subject, change, direction="does not widen")
    for key, entry in after.items():
        if key not in before:
            yield Edit(f"issuer {entry.label}", "added", direction="widens")
        elif entry != before[key]:
            effect = "" if entry.version == before[key].version else ", which ends its jobs' calls"
            yield in_doubt(f"issuer {entry.label}", f"changed{effect}")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        yield in_doubt("issuers", "their order changed")


def _profile_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    before, after = old.policy.profiles, new.policy.profiles
    for name in before | after:
        subject, uid = f"profile {name}", Uid(PROFILE, name)
        if name not in after:
            yield Edit(subject, "removed", entity=uid, direction="does not widen")
        elif name not in before:
            yield Edit(subject, "added", entity=uid)
        else:
            for widens, change in _profile_changes(before[name], after[name]):
                yield Edit(
                    subject, change, entity=uid, direction="widens" if widens else "does not widen"
                )
            for tag in sorted({tag for tag, _ in set(before[name].tags) ^ set(after[name].tags)}):
                yield Edit(subject, f'tag "{tag}" changed', alters=("tag", tag), entity=uid)


def _profile_changes(was: Profile, now: Profile) -> Iterator[tuple[bool, str]]:
    if was.mode != now.mode:
        yield now.mode == "dynamic", f"mode becomes {now.mode}"
    if was.enforcement != now.enforcement:
        yield now.enforcement == "audit", f"enforcement becomes {now.enforcement}"
    if was.approver != now.approver:
        yield now.approver == "client", f"approver becomes {now.approver}"
    if was.approval_wait != now.approval_wait:
        wait = clock.duration_text(now.approval_wait) if now.approval_wait else 0
        yield False, f"approval_wait becomes {wait}"
    if was.record_arguments != now.record_arguments:
        yield False, f"record_arguments becomes {str(now.record_arguments).lower()}"
    if (gains := _admits_more(now, was)) or _admits_more(was, now):
        servers = "all" if now.servers is None else f"[{', '.join(now.servers)}]"
        yield gains, f"servers becomes {servers}"


def _admits_more(one: Profile, other: Profile) -> bool:
    if one.servers is None:
        return other.servers is not None
    return not all(map(other.admits, one.servers))


def _entity_edits(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Edit]:
    if old.entity_files == new.entity_files:
        return
    for uid in sorted(old.entities | new.entities):
        before, after = (one.policy.entities.ancestors(Entity(uid)) for one in (old, new))
        for group in sorted(before ^ after):
            change = f"{'joins' if group in after else 'leaves'} {_name(group)}"
            yield Edit(_name(uid), change, alters=("group", group), entity=uid)
        for noun, part in _PARTS.items():
            was, now = (one.entities.get(uid, {}).get(part, {}) for one in (old, new))
            for key in was | now:
                if canonical(was.get(key)) != canonical(now.get(key)):  # In Python, True == 1.
                    yield Edit(
                        _name(uid), f'{noun} "{key}" changed', alters=(noun, key), entity=uid
                    )


def _types_in(value: object) -> set[type]:
    elements = value if isinstance(value, list) else ()
    return set() if value is None else {type(value), *map(type, elements)}


def _name(uid: Uid) -> str:
    return f'{uid.type}::"{uid.id}"'
