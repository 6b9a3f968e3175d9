// Keeps the filesystem server in /srv/work, though it may have been started with more.
@id("file-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
);

// A call with no path is refused too, so a tool that nobody declared stays out of reach.
@id("folder-limit")
@reason("only files in /srv/work may be used")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
unless
{
  resource.name == "list_allowed_directories" ||
  context has path &&
  context.path.within.contains("/srv/work")
};

// This server takes a file: URI for a relative path, so it would make a folder named "file:".
@id("folder-limit-no-uris")
@reason("give a plain path")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
when
{
  resource.name == "create_directory" &&
  context.args has path &&
  context.args.path like "file:*"
};
