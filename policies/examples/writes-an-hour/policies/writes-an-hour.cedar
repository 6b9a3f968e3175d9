// Each sandbox may read freely, and make 20 other calls in any hour.
@id("any-tool")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

// A tool that changed since it was reviewed is not trusted to be read-only.
@id("count-writes")
@track("writes")
@within("1h")
permit (
  principal,
  action == MCP::Action::"track",
  resource
)
unless { resource.readOnly && resource.reviewed };

// The count is of earlier calls, so the 21st finds 20.
@id("write-rate")
@reason("this sandbox has made 20 writes in an hour")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { context.past.writes.count >= 20 }
unless { resource.readOnly && resource.reviewed };
