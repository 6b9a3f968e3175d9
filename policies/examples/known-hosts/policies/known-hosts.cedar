// Lets the fetch server reach only these domains and their subdomains, over HTTPS.
@id("fetch-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"fetch"
);

@id("known-hosts")
@reason("only https://acme.test and https://docs.python.org may be fetched")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"fetch"
)
unless
{
  context has url &&
  context.url.scheme == "https" &&
  context.url.port == 443 &&
  context.url.domains.containsAny(["acme.test", "docs.python.org"])
};
