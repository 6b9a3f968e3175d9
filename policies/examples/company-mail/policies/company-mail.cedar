// Mail to the company is sent at once. Mail to anyone else needs an operator's approval.
@id("send-mail")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"send"
)
when { resource.server == "mail" && context has email };

@id("outside-mail")
@unlessApproved("this mail leaves the company")
@approver("operator")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { context has email && context.email.domain != "acme.test" };
