// Writes are allowed from 09:00 to 17:00 at UTC+1. Cedar has no time zones and no days of the week:
// change the offset when the clocks change, and list closed days by date.
@id("tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

@id("office-hours")
@reason("changes may be made from 09:00 to 17:00 (UTC+1)")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
unless
{
  resource.readOnly ||
  (context.request_time.offset(duration("1h")).toTime() >= duration("9h") &&
   context.request_time.offset(duration("1h")).toTime() < duration("17h"))
};

@id("closed-days")
@reason("the office is closed today")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when
{
  !resource.readOnly &&
  [datetime("2027-01-01"),
   datetime("2027-05-01")].contains
    (
      context.request_time.offset(duration("1h")).toDate()
    )
};
