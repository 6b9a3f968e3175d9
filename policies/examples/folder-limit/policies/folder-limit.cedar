// Keeps @modelcontextprotocol/server-filesystem, registered as "files", inside /srv/work.
// The server also takes relative paths and "~", so the rules say what is allowed, not what is not.
// They see only text: a symbolic link inside the folder can still lead out of it.
@id("file-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
);

// This leaves out read_multiple_files, since `like` cannot test each item of its `paths`, and any
// tool that the server gains later.
@id("known-file-tools-only")
@reason("this tool cannot be held to one folder; use the tools that take a single path")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
unless
{
  ["read_file",
   "read_text_file",
   "read_media_file",
   "write_file",
   "edit_file",
   "create_directory",
   "list_directory",
   "list_directory_with_sizes",
   "directory_tree",
   "search_files",
   "get_file_info",
   "move_file",
   "list_allowed_directories"].contains
    (
      resource.name
    )
};

@id("path-in-folder")
@reason("give an absolute path in /srv/work, without ..")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
when
{
  ["read_file",
   "read_text_file",
   "read_media_file",
   "write_file",
   "edit_file",
   "create_directory",
   "list_directory",
   "list_directory_with_sizes",
   "directory_tree",
   "search_files",
   "get_file_info"].contains
    (
      resource.name
    )
}
unless
{
  context.args has path &&
  (context.args.path == "/srv/work" || context.args.path like "/srv/work/*") &&
  !(context.args.path like "*..*")
};

@id("move-in-folder")
@reason("give two absolute paths in /srv/work, without ..")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
when { resource.name == "move_file" }
unless
{
  context.args has source &&
  context.args.source like "/srv/work/*" &&
  !(context.args.source like "*..*") &&
  context.args has destination &&
  context.args.destination like "/srv/work/*" &&
  !(context.args.destination like "*..*")
};
