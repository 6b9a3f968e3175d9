"""The policy editor. Files can be applied only after their preview has been shown.

The form carries the revision that its text is based on. If another is in force by now, the two
are merged by file, and a file that both changed waits for the user's choice.
"""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from gateway import clock
from gateway.admin.long_requests import EncodedJson, while_connected
from gateway.console.policy_files import file_order
from gateway.console.routing import LARGE_FORM_BYTES, Form, PageRequest, Pages, about_field
from gateway.errors import Conflict, Forbidden, InvalidInput
from gateway.operators.permissions import PermissionMissing
from gateway.revisions import provenance
from gateway.revisions.merging import Merge, with_files_from
from gateway.revisions.service import Revisions
from gateway.workbench.service import Workbench

Shown = dict[str, Any]  # What the page shows besides the form.

_CLASH = "the policy was changed while you edited it, so nothing was applied"


def add_pages(pages: Pages, revisions: Revisions, workbench: Workbench) -> None:
    async def editor(request: PageRequest, shown: Shown) -> Response:
        shown = {
            "files": list(zip_longest(request.texts("path"), request.texts("text"), fillvalue="")),
            "findings": request.error.details.get("findings", []) if request.error else [],
            **dict.fromkeys(("diff", "replayed", "changes", "taken", "clashes")),
        } | shown
        if shown["changes"] or sum(map(len, request.texts("text"))) > LARGE_FORM_BYTES:
            return await request.large_page("policy_editor.html", **shown)
        return request.page("policy_editor.html", **shown)

    @pages.get("/policy/edit", "policies.manage")
    async def show(request: PageRequest) -> Response:
        if revisions.followed:  # That page shows the files, and says why they are read-only.
            return request.redirect("/policy")
        request.form = Form(since="7d")
        _fill(request, *await revisions.files_of(revisions.policy.revision))
        return await editor(request, {})

    @pages.post("/policy/edit/findings", "policies.manage")
    async def check(request: PageRequest) -> Response:
        """For the page's script, which asks while the user types."""
        work = revisions.findings_json(_files(request))
        return EncodedJson(await while_connected(request.request, work))

    @pages.post("/policy/edit", "policies.manage")
    async def submit(request: PageRequest) -> Response:
        revisions.require_unfollowed()
        shown: Shown = {}
        with request.attempt():
            files, active = _files(request), revisions.policy.revision
            if request.text("revision") != active:
                work = revisions.merge(files, request.text("revision"), active)
                merge = await while_connected(request.request, work)
                if (given_up := _given_up(request, merge, active)) is None:
                    shown = {"clashes": merge.clashes, "active": active}
                    raise Conflict(_CLASH)
                _, theirs = await revisions.files_of(active)
                files = with_files_from(merge.files, theirs, given_up)
                shown = {"taken": merge.taken}
                _fill(request, active, files)
            elif request.text("apply") and request.text("apply") == await revisions.id_of(files):
                return await apply(request, files, active)
            shown |= await preview_of(request, files, active)
        return await editor(request, shown)

    async def apply(request: PageRequest, files: dict[str, str], based_on: str) -> Response:
        guard = request.operator.require_to_change_issuers
        why = provenance.checked(request.text("message"))
        try:
            applied = await revisions.apply(files, request.operator.name, based_on, guard, why)
        except PermissionMissing as refusal:
            pages.note_refusal(request, "authorization", refusal.message)
            raise Forbidden(refusal.message) from None  # Shown in the editor, with the draft.
        return request.redirect("/policy", f"Revision {applied.policy.revision[:12]} is in force.")

    async def preview_of(request: PageRequest, files: dict[str, str], active: str) -> Shown:
        since = request.text("since") if request.operator.may("audit.read") else None
        if since:
            with about_field("since"):
                clock.parse_time(since)
        preview = await while_connected(request.request, workbench.preview(files, since))
        return vars(preview) | {"changes": await revisions.changes_from(active, files)}


def _given_up(request: PageRequest, merge: Merge, active: str) -> list[str] | None:
    """The files to take from `active`, or None until each clash with it has been given a choice."""
    choices = {one.mine.path: request.text(f"keep {one.mine.path}") for one in merge.clashes}
    if choices and (request.text("rebase") != active or not all(choices.values())):
        return None
    return [path for path, choice in choices.items() if choice != "mine"]


def _fill(request: PageRequest, revision: str, files: Mapping[str, str]) -> None:
    """Put these files into the form, with the revision that they are based on."""
    replaced = ("revision", "path", "text")
    fields = [field for field in request.form.multi_items() if field[0] not in replaced]
    fields.append(("revision", revision))
    for path in sorted(files, key=file_order):
        fields += [("path", path), ("text", files[path])]
    request.form = Form(fields)


def _files(request: PageRequest) -> dict[str, str]:
    files: dict[str, str] = {}
    for typed, text in zip_longest(request.texts("path"), request.texts("text"), fillvalue=""):
        if (path := typed.strip()) in files:
            raise InvalidInput(f"two files are named {path}")
        if text.strip() and not path:
            raise InvalidInput("a file has no name; give it one like policies/main.cedar")
        if path:
            files[path] = text
    return files
