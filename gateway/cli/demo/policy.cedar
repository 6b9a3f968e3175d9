@id("register")
permit (principal, action == MCP::Action::"register", resource);

@id("read-only")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.readOnly };

@id("refunds")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "refund_order" };

@id("large-refunds")
@requireApproval("this refund is over $100")
@approver("operator")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "refund_order" && context.args.dollars > 100 };

@id("refund-limit")
@reason("refunds over $500 are for a person to make")
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "refund_order" && context.args.dollars > 500 };
