// A local server that is not confined can read the gateway's keys.
@id("confined-servers-only")
@reason("a local server must be registered with --confine")
forbid (
  principal,
  action == MCP::Action::"register",
  resource
)
unless { resource.type like "remote-*" || resource.confined };

// This is decided again for each sandbox, with its tags in place.
@id("folders-in-work")
@reason("a server may be given only folders in /srv/work")
forbid (
  principal,
  action == MCP::Action::"register",
  resource
)
unless
{
  (resource.readFolders.isEmpty() && resource.writeFolders.isEmpty()) ||
  resource.foldersWithin.contains("/srv/work")
};

@id("known-server-hosts")
@reason("a server may be allowed only api.github.com and *.acme.test")
forbid (
  principal,
  action == MCP::Action::"register",
  resource
)
unless { ["api.github.com", "*.acme.test"].containsAll(resource.allowedHosts) };

@id("register-confined-servers")
permit (
  principal,
  action == MCP::Action::"register",
  resource
);
