// Allows a few commands with a few flags. A flag can turn most programs to another use, as in
// `git log --output=FILE`, so the flags are listed too.
@id("shell-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"shell"
);

@id("known-commands")
@reason("only git status, git log, ls and wc may be run, with their usual flags")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"shell"
)
unless
{
  context has command &&
  context.command.prefixes.containsAny(["git status", "git log", "ls", "wc"]) &&
  ["-l", "-n", "-s", "--oneline"].containsAll(context.command.flags)
};
