// A page on the web can tell an agent to send private data away. So a sandbox that has read both
// needs an operator's approval for each call that reaches the outside world.
@id("all-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

@id("read-resources")
permit (
  principal,
  action == MCP::Action::"readResource",
  resource in MCP::Server::"crm"
);

// The fetch server's prompt fetches a page too.
@id("fetch-prompt")
permit (
  principal,
  action == MCP::Action::"getPrompt",
  resource in MCP::Server::"fetch"
);

// With no @within a sandbox is marked for good, since an agent may keep what it has read.
@id("count-web")
@track("untrusted")
permit (
  principal,
  action == MCP::Action::"track",
  resource in MCP::Server::"fetch"
);

@id("count-crm-tools")
@track("private")
permit (
  principal,
  action == MCP::Action::"track",
  resource in MCP::Server::"crm"
);

// A track rule counts prompts and reads of resources only if its scope names them.
@id("count-web-prompts")
@track("untrusted")
permit (
  principal,
  action == MCP::Action::"track",
  resource is MCP::Prompt in MCP::Server::"fetch"
);

@id("count-crm-resources")
@track("private")
permit (
  principal,
  action == MCP::Action::"track",
  resource is MCP::Resource in MCP::Server::"crm"
);

// A fetch sends data too, in its URL, whatever hints its server gives.
@id("no-sending")
@unlessApproved("this sandbox has read both the web and customer data")
@approver("operator")
forbid (
  principal,
  action in [MCP::Action::"invokeTool", MCP::Action::"getPrompt"],
  resource
)
when { context.past.untrusted.count > 0 && context.past.private.count > 0 }
when
{
  resource in MCP::Server::"fetch" ||
  (resource is MCP::Tool && (resource.openWorld || !resource.reviewed))
};
