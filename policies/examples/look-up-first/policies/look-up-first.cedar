// A sandbox may refund only an order that it has looked up in the last ten minutes.
@id("shop")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"shop"
);

// The two tools have different names for the order. A look-up that fails is not counted.
@id("count-look-ups")
@track("looked_up")
@within("10m")
@value("id, order_id")
@on("success")
permit (
  principal,
  action == MCP::Action::"track",
  resource == MCP::Tool::"get_order"
)
when { resource.server == "shop" };

@id("look-up-first")
@reason("look the order up with get_order first")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource == MCP::Tool::"refund_order"
)
when { resource.server == "shop" }
unless { context.past.looked_up.seen };
