"""What an operator asks for in a new sandbox."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from gateway import clock
from gateway.errors import InvalidInput


def _visible(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must hold no control characters")
    return text


Label = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=256), AfterValidator(_visible)
]
TagName = Annotated[Label, StringConstraints(min_length=1)]
TagValue = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=4096), AfterValidator(_visible)
]


class SandboxSpec(BaseModel):
    """A new sandbox: its name, profile and servers, and who it acts for."""

    model_config = ConfigDict(extra="forbid")

    name: str
    profile: str = "default"
    static_mcp: list[str] | None = None
    user: Label | None = None
    teams: list[Label] = Field([], max_length=100)
    repos: list[str] = Field([], max_length=100)
    agent: Label = ""
    ttl: str | None = Field(None, description="How long its token lasts, such as 90m or 7d.")
    tags: dict[TagName, TagValue] = Field({}, max_length=100, description="Cedar tags, for rules.")
    lease: str | None = Field(
        default=None,
        description="Its token lapses this long after the last `POST /lease`, such as 3m.",
    )


def ttl_seconds(ttl: str | None, field: str = "ttl") -> float | None:
    if ttl is None:
        return None
    try:
        seconds = clock.parse_duration(ttl).total_seconds()
    except InvalidInput as error:
        raise InvalidInput(error.message, field=field) from None
    if not seconds:
        what = "time to live" if field == "ttl" else field
        raise InvalidInput(f"the {what} must be more than zero", field=field)
    return seconds


def expiry(seconds: float | None) -> str | None:
    return clock.timestamp(clock.now() + timedelta(seconds=seconds)) if seconds else None
