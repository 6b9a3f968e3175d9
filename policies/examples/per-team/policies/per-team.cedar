// Each team uses its own group of servers. entities/teams.json says who and what is in each.
@id("engineering-servers")
permit (
  principal in MCP::Team::"engineering",
  action == MCP::Action::"invokeTool",
  resource in MCP::ServerGroup::"engineering"
);

@id("finance-servers")
permit (
  principal in MCP::Team::"finance",
  action == MCP::Action::"invokeTool",
  resource in MCP::ServerGroup::"finance"
);

@id("finance-only")
@reason("this server is for the finance team")
forbid (
  principal,
  action in
    [MCP::Action::"invokeTool",
     MCP::Action::"readResource",
     MCP::Action::"getPrompt"],
  resource in MCP::ServerGroup::"finance"
)
unless { principal in MCP::Team::"finance" };
