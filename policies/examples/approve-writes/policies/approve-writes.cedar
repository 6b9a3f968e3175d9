// Reading is free. A person confirms each write, and only an operator a destructive one.
@id("reads")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { resource.readOnly };

@id("confirm-writes")
@requireApproval("this tool changes something")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
unless { resource.readOnly && resource.reviewed };

// An agent that controls its own client could answer the question above by itself.
@id("operator-confirms-destruction")
@requireApproval("this tool may destroy data")
@approver("operator")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { resource.destructive && !resource.readOnly };
