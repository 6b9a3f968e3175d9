// Only known endpoints may be registered. Whoever registers a server picks its name, so the rules
// test its identityURL. End the host with "/" before any "*", or a longer host matches too.
@id("register-listed-servers")
permit (
  principal,
  action == MCP::Action::"register",
  resource
);

@id("known-servers-only")
@reason("this server is not on the allow-list")
forbid (
  principal,
  action == MCP::Action::"register",
  resource
)
unless
{
  resource.identityURL == "https://mcp.example.com/mcp" ||
  resource.identityURL like "https://tools.example.org/*"
};
