"""The policy editor. Files can be applied only after their preview has been shown."""

import asyncio
from collections import deque
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from gateway.console.policy import file_order
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.errors import Conflict, InvalidInput
from gateway.revisions import folder
from gateway.revisions.service import Revisions
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.service import Workbench


def add_pages(pages: Pages, revisions: Revisions, workbench: Workbench) -> None:
    def editor(request: PageRequest, **preview: Any) -> Response:
        findings = request.error.details.get("findings", []) if request.error else []
        shown = {"findings": findings, "diff": None, "replayed": None} | preview
        files = list(zip_longest(request.texts("path"), request.texts("text"), fillvalue=""))
        return request.page(
            "policy_editor.html", files=files, active=revisions.policy.revision, **shown
        )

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
        return editor(request)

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
            if request.text("apply") == folder.revision_id(folder.normalized(files)):
                applied = await revisions.apply(files, request.operator.name, based_on)
                return request.redirect(
                    "/policy", f"Revision {applied.policy.revision[:12]} is in force."
                )
            return editor(request, **await preview_of(request, files))
        return editor(request)

    async def preview_of(request: PageRequest, files: dict[str, str]) -> dict[str, Any]:
        checked = await revisions.check(files, run_tests=True)
        candidate = await asyncio.to_thread(NormalizedRevision, checked.policy, checked.files)
        preview = {"findings": checked.warnings, "diff": await workbench.diff(candidate)}
        if request.text("since") and request.operator.may("audit.read"):
            with about_field("since"):
                replay = await workbench.replay(candidate, request.text("since"))
            await asyncio.to_thread(deque, replay.steps(), 0)  # Runs it to the end.
            preview["replayed"] = replay.result
        return preview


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
