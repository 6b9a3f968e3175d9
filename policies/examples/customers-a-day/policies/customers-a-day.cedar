// Each user may open 50 different customers in any 24 hours, and each of those as often as they like.
@id("get-customer")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"get_customer"
)
when { resource.server == "crm" };

@id("count-customers")
@track("customers")
@per("user")
@within("24h")
@value("id")
permit (
  principal,
  action == MCP::Action::"track",
  resource == MCP::Tool::"get_customer"
)
when { resource.server == "crm" };

@id("customer-limit")
@reason("you have opened 50 different customers in a day")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"get_customer"
)
when { resource.server == "crm" && context.past.customers.distinct >= 50 }
unless { context.past.customers.seen };

// The figures are of earlier calls, so one call with a list of ids could pass the limit.
@id("one-customer-a-call")
@reason("give one id, as text")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"get_customer"
)
when { resource.server == "crm" }
unless { context.args has id && context.args.id like "*" };
