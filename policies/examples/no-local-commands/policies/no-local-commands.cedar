// A local server is a program that runs on the gateway's host, outside every sandbox.
@id("register")
permit (
  principal,
  action == MCP::Action::"register",
  resource
);

@id("remote-servers-only")
@reason("servers may not run on the gateway's host")
forbid (
  principal,
  action == MCP::Action::"register",
  resource
)
unless { resource.type like "remote-*" };
