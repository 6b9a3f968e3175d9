// No key, token or password goes to a tool that reaches the outside world, read-only or not.
@id("tools-without-secrets")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

@id("all-resources-and-prompts")
permit (
  principal,
  action in [MCP::Action::"readResource", MCP::Action::"getPrompt"],
  resource
);

// A tool that gives no hint counts as openWorld. The hint of an unreviewed one is not believed.
@id("no-secrets-out")
@reason("a key must not leave the company")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when
{
  (resource.openWorld || !resource.reviewed) && context.found.contains("secret")
};

// These have no hints, and a URI or a prompt's argument can carry a key as well.
@id("no-secrets-in-reads")
@reason("a key must not leave the company")
forbid (
  principal,
  action in [MCP::Action::"readResource", MCP::Action::"getPrompt"],
  resource
)
when { context.found.contains("secret") };
