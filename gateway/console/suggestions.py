"""The page that drafts a policy from the audit log."""

from starlette.responses import Response

from gateway import clock
from gateway.admin.long_requests import while_connected
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.revisions.service import Revisions
from gateway.suggestions.service import Suggestions

_DOWNLOAD = {"Content-Disposition": 'attachment; filename="suggested-policy.zip"'}


def add_pages(pages: Pages, suggestions: Suggestions, revisions: Revisions) -> None:
    @pages.get("/policy/suggest", "audit.read")
    async def show(request: PageRequest) -> Response:
        request.operator.require("policies.read")
        request.form = Form([("since", "7d"), *request.query.multi_items()])
        since, profile = request.text("since"), request.text("profile") or None
        shown = {
            "profiles": list(revisions.policy.profiles),
            "active": revisions.policy.revision,
            "is_editable": request.operator.may("policies.manage") and not revisions.followed,
        }
        if "since" in request.query:  # Reading the log can take long, so it waits to be asked.
            with request.attempt():
                with about_field("since"):
                    clock.parse_time(since)
                if "download" in request.query:
                    work = suggestions.draft_zip(since, profile)
                    content = await while_connected(request.request, work)
                    return Response(content, headers=_DOWNLOAD, media_type="application/zip")
                draft = await while_connected(request.request, suggestions.draft(since, profile))
                return await request.large_page("policy_suggest.html", draft=draft, **shown)
        return request.page("policy_suggest.html", draft=None, **shown)
