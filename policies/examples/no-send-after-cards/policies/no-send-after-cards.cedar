// Once a card number has come back to a sandbox, an operator approves all that it sends outside.
@id("tools-until-cards")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

// With no @within a sandbox is marked for good, since an agent may keep what it has read.
@id("cards-from-tools")
@track("cards")
@on("result")
permit (
  principal,
  action == MCP::Action::"track",
  resource
)
when { context.found.contains("card") };

// A track rule counts reads of resources, and prompts, only if its scope names them.
@id("cards-from-resources")
@track("cards")
@on("result")
permit (
  principal,
  action == MCP::Action::"track",
  resource is MCP::Resource
)
when { context.found.contains("card") };

@id("cards-from-prompts")
@track("cards")
@on("result")
permit (
  principal,
  action == MCP::Action::"track",
  resource is MCP::Prompt
)
when { context.found.contains("card") };

@id("no-sending-after-cards")
@unlessApproved("this sandbox has seen a card number")
@approver("operator")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when
{ (resource.openWorld || !resource.reviewed) && context.past.cards.count > 0 };
