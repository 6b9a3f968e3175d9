"""The policy editor. Files can be applied only after their preview has been shown."""

from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from gateway import clock
from gateway.admin.long_requests import while_connected
from gateway.console.policy import file_order
from gateway.console.routing import LARGE_FORM_BYTES, Form, PageRequest, Pages, about_field
from gateway.errors import Conflict, Forbidden, InvalidInput
from gateway.operators.permissions import PermissionMissing
from gateway.revisions import provenance
from gateway.revisions.service import Revisions
from gateway.workbench.service import Workbench


def add_pages(pages: Pages, revisions: Revisions, workbench: Workbench) -> None:
    async def editor(request: PageRequest, **preview: Any) -> Response:
        findings = request.error.details.get("findings", []) if request.error else []
        shown = {"findings": findings, "diff": None, "replayed": None} | preview
        files = list(zip_longest(request.texts("path"), request.texts("text"), fillvalue=""))
        shown |= {"files": files, "active": revisions.policy.revision}
        if sum(map(len, request.texts("text"))) > LARGE_FORM_BYTES:
            return await request.large_page("policy_editor.html", **shown)
        return request.page("policy_editor.html", **shown)

    @pages.get("/policy/edit", "policies.manage")
    async def show(request: PageRequest) -> Response:
        if revisions.followed:
            return request.redirect(
                "/policy"
            )  # It shows the files, and says why they are read-only.
        revision, files = await revisions.files_of(revisions.policy.revision)
        fields = [("revision", revision), ("since", "7d")]
        for path in sorted(files, key=file_order):
            fields += [("path", path), ("text", files[path])]
        request.form = Form(fields)
        return await editor(request)

    @pages.post("/policy/edit", "policies.manage")
    async def submit(request: PageRequest) -> Response:
        revisions.require_unfollowed()
        with request.attempt():
            files, based_on = _files(request), request.text("rebase") or request.text("revision")
            request.form = Form([*request.form.multi_items(), ("revision", based_on)])
            if based_on != revisions.policy.revision:
                raise Conflict(
                    "the policy was changed while you edited it, so nothing was applied",
                    field="revision",
                )
            previewed = request.text("apply")
            if previewed and previewed == await revisions.id_of(files):
                return await apply(request, files, based_on)
            return await editor(request, **await preview_of(request, files))
        return await editor(request)

    async def apply(request: PageRequest, files: dict[str, str], based_on: str) -> Response:
        guard = request.operator.require_to_change_issuers
        why = provenance.checked(request.text("message"))
        try:
            applied = await revisions.apply(files, request.operator.name, based_on, guard, why)
        except PermissionMissing as refusal:
            pages.note_refusal(request, "authorization", refusal.message)
            raise Forbidden(refusal.message) from None  # Shown in the editor, with the draft.
        return request.redirect("/policy", f"Revision {applied.policy.revision[:12]} is in force.")

    async def preview_of(request: PageRequest, files: dict[str, str]) -> dict[str, Any]:
        since = request.text("since") if request.operator.may("audit.read") else None
        if since:
            with about_field("since"):
                clock.parse_time(since)
        return vars(await while_connected(request.request, workbench.preview(files, since)))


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
