// Each payment is capped. The daily-budget recipe limits their sum.
@id("payments")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
)
when { resource.server == "bank" };

@id("confirm-large-payments")
@requireApproval("this payment is over 100")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
)
when
{
  resource.server == "bank" &&
  context.args has amount &&
  context.args.amount > 100
};

@id("payment-cap")
@reason("the amount must be from 0 to 500, and the currency EUR")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"pay"
)
when { resource.server == "bank" }
unless
{
  context.args has amount &&
  context.args.amount >= 0 &&
  context.args.amount <= 500 &&
  context.args has currency &&
  context.args.currency == "EUR"
};
