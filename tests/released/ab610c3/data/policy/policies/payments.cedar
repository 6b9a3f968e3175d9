@id("operator-approves-payments")
@requireApproval("payments move money")
@approver("operator")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
);

@id("no-large-amounts")
@reason("the amount is over 100")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { context has args && context.args has amount && context.args.amount > 100 };
