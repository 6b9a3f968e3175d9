// Keeps each sandbox in the folder that it was given:
//   cedargate sandbox create NAME --tag workspace=/srv/work/shop
@id("workspace-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { ["files", "git"].contains(resource.server) };

@id("own-workspace")
@reason("only files in your own workspace may be used")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { ["files", "git"].contains(resource.server) }
unless
{
  resource.name == "list_allowed_directories" ||
  context has path &&
  principal.hasTag("workspace") &&
  context.path.within.contains(principal.getTag("workspace"))
};

// Whoever can write a repository's config can make git run any command. That is in .git or, for a
// bare repository, in NAME.git. A file named HEAD would turn a plain folder into a repository.
@id("no-git-internals")
@reason("use the git tools to change a repository")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"files"
)
when
{
  !resource.readOnly &&
  context has path &&
  (context.path.text like "*.git" ||
   context.path.text like "*.git/*" ||
   context.path.name == "HEAD")
};

@id("no-variables-for-git")
@reason("the git server would expand a variable in this path")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"git"
)
when { context has path && context.path.text like "*$*" };

// This server takes a file: URI for a relative path, so it would make a folder named "file:".
@id("own-workspace-no-uris")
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
