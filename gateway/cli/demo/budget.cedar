@track("refunds") @per("user") @within("24h") @value("dollars")
permit (principal, action == MCP::Action::"track", resource == MCP::Tool::"refund_order");

@id("budget")
@reason("that is over today's budget of $250")
forbid (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"refund_order")
when { context.past.refunds.sum + context.args.dollars > 250 };
