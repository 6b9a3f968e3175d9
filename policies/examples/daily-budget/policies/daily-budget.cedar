// Each user may pay 1,000 in any 24 hours, however many sandboxes they have.
@id("pay")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
)
when { resource.server == "bank" };

// A payment whose amount is missing, negative or no number is refused, since it cannot be added.
@id("count-payments")
@track("payments")
@per("user")
@within("24h")
@value("amount")
permit (
  principal,
  action == MCP::Action::"track",
  resource == MCP::Tool::"pay"
)
when { resource.server == "bank" };

@id("daily-budget")
@reason("that is over your budget of 1,000 a day")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
)
when { resource.server == "bank" && context.args has amount }
when { context.past.payments.sum + context.args.amount > 1000 };
