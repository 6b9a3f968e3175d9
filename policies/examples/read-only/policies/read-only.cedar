// Agents may look, and change nothing. A hint is the server's own claim, so it counts only while
// the tool is as it was when someone reviewed it.
@id("read-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { resource.readOnly };

@id("read-resources-and-prompts")
permit (
  principal,
  action in [MCP::Action::"readResource", MCP::Action::"getPrompt"],
  resource
);

@id("nothing-but-reading")
@reason("only reviewed, read-only tools may be used")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
unless { resource.readOnly && resource.reviewed };
