// Keeps each user's sandboxes in that user's home. entities/profiles.yaml makes the tag, and a
// sandbox with no user gets none.
@id("home-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
);

@id("own-home")
@reason("only files in your own home may be used")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
unless
{
  resource.name == "list_allowed_directories" ||
  context has path &&
  principal.hasTag("home") &&
  context.path.within.contains(principal.getTag("home"))
};

// This server takes a file: URI for a relative path, so it would make a folder named "file:".
@id("own-home-no-uris")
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
