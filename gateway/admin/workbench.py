"""Routes that explain the policy in force, and compare it with a candidate."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from gateway import clock
from gateway.admin.long_requests import EncodedJson, JsonLines, while_connected, with_progress
from gateway.admin.policy import RevisionFiles
from gateway.admin.routing import Caller, admin_router, needs
from gateway.errors import InvalidInput
from gateway.operators.permissions import Operator
from gateway.policy.content.samples import Scanned
from gateway.protocol import Json, encode
from gateway.workbench.diff import Diff
from gateway.workbench.history.case import RecordCase
from gateway.workbench.history.record_explanation import RecordExplanation
from gateway.workbench.matrix import Matrix
from gateway.workbench.service import Explanation, Workbench

_AT = "A past time, or a duration such as `7d`. Everything is taken as it was then."
_RECORD = "An event id, a `seq` or an approval id."


class ExplainRequest(BaseModel):
    """A tool call to evaluate against the policy in force."""

    model_config = ConfigDict(extra="forbid")

    sandbox: str
    tool: str = Field(description="`SERVER/TOOL`, or the name of a built-in tool.")
    arguments: Json = {}
    time: str | None = Field(None, description="Sets only the clock. The rules are today's.")
    at: str | None = Field(None, description=_AT)
    result: Any = Field(None, description="What the tool sends back, to be judged instead.")


class ScanRequest(BaseModel):
    """A sample, as text or as the text of JSON."""

    model_config = ConfigDict(extra="forbid")

    text: str = Field(repr=False)


class ReplayRequest(RevisionFiles):
    """Candidate policy files, and the start of the period whose calls are replayed."""

    since: str = Field(description="A time, or a duration such as `7d`.")


class CsvFile(Response):
    """The matrix, for a browser to save."""

    media_type = "text/csv"

    def __init__(self, content: bytes) -> None:
        super().__init__(
            content, headers={"Content-Disposition": 'attachment; filename="matrix.csv"'}
        )


def past_moment(
    at: str | None, operator: Operator, time: datetime | None = None
) -> datetime | None:
    """What `at` names. The answer comes from the audit log, so it needs that permission."""
    if at is None:
        return None
    operator.require("audit.read")
    if time:
        raise InvalidInput("`at` sets the clock too, so give either `at` or `time`", field="at")
    return clock.parse_time(at)


def routes(workbench: Workbench) -> APIRouter:
    router = admin_router("policy")

    @router.post("/policy/explain", dependencies=[needs("policies.read")])
    async def explain_call(body: ExplainRequest, caller: Caller, request: Request) -> Explanation:
        """Decide a call without making or recording it. Figures and `at` need `audit.read`."""
        time = None if body.time is None else clock.parse_time(body.time)
        call, may_see = (body.sandbox, body.tool, body.arguments), caller.may("audit.read")
        if at := past_moment(body.at, caller, time):
            return await while_connected(
                request, workbench.explain_at(*call, at, result=body.result)
            )
        return await while_connected(
            request, workbench.explain(*call, time, may_see_figures=may_see, result=body.result)
        )

    @router.get("/policy/explain", dependencies=[needs("audit.read")])
    async def explain_record(
        record: Annotated[str, Query(description=_RECORD)],
        caller: Caller,
        request: Request,
        then: Annotated[bool, Query(description="Explain it as it was decided then.")] = False,
    ) -> RecordExplanation:
        """Explain a recorded decision, and a tool call as it would be decided today."""
        caller.require("policies.read")
        return await while_connected(request, workbench.explain_record(record, as_then=then))

    @router.get("/policy/test-case", dependencies=[needs("audit.read")])
    async def case_for_record(
        record: Annotated[str, Query(description=_RECORD)], caller: Caller, request: Request
    ) -> RecordCase:
        """Write a file for policies/tests that expects a recorded decision. Nothing is stored."""
        caller.require("policies.read")
        return await while_connected(request, workbench.case_for_record(record))

    @router.post("/policy/scan", dependencies=[needs("policies.read")])
    async def scan_sample(body: ScanRequest, request: Request) -> Scanned:
        """Run the detectors of the revision in force. Nothing is stored or recorded."""
        return await while_connected(request, workbench.scan(body.text))

    @router.get(
        "/policy/matrix",
        dependencies=[needs("policies.read")],
        response_model=Matrix,
        responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    )
    async def read_matrix(
        caller: Caller,
        request: Request,
        at: Annotated[str | None, Query(description=_AT)] = None,
        form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    ) -> Response:
        """What each profile may do with each tool. `at` needs `audit.read`."""
        moment = past_moment(at, caller)
        if form == "csv":
            return CsvFile(await while_connected(request, workbench.matrix_csv(at=moment)))
        return EncodedJson(await while_connected(request, workbench.matrix_json(moment)))

    @router.post(
        "/policy/diff",
        dependencies=[needs("policies.read", carries_revision=True)],
        response_model=Diff,
    )
    async def diff_policy(body: RevisionFiles, request: Request) -> Response:
        """Show what applying these files would change. Nothing is stored."""
        return EncodedJson(await while_connected(request, workbench.diff_json(body.files)))

    @router.get(
        "/policy/revisions/{revision}/diff",
        dependencies=[needs("policies.read")],
        response_model=Diff,
    )
    async def diff_revision(revision: str, request: Request) -> Response:
        """Show what a rollback to this revision would change."""
        return EncodedJson(encode(await while_connected(request, workbench.diff_stored(revision))))

    @router.post(
        "/policy/replay",
        response_class=JsonLines,
        dependencies=[needs("audit.read", carries_revision=True)],
    )
    async def replay_calls(body: ReplayRequest, caller: Caller, request: Request) -> JsonLines:
        """Decide recorded calls again under these files.

        The response is JSON Lines: `{"progress": {"done", "total"}}` repeatedly, and then one line
        with `result` or `error`.
        """
        caller.require("policies.read")
        return await with_progress(request, partial(workbench.replay_files, body.files, body.since))

    return router
