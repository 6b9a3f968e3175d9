@id("file-and-git-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { ["files", "git"].contains(resource.server) };

// This holds on every server, for every argument that is declared as a path.
@id("no-key-files")
@reason("this file may hold a key")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when
{
  context has path &&
  ([".env", ".netrc", ".npmrc", ".pypirc"].contains(context.path.name) ||
   context.path.name like ".env.*" &&
   context.path.extension != "example" ||
   ["id_rsa", "id_ecdsa", "id_ed25519"].contains(context.path.name) ||
   ["pem", "key", "p12", "pfx"].contains(context.path.extension) ||
   context.path.parts.containsAny([".ssh", ".aws", ".gnupg", ".kube"]))
};

// git shows whatever is staged, and a folder or a pattern can stage a key file without naming it.
@id("check-what-is-staged")
@unlessApproved("check that this stages no key file")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource
)
when { resource.server == "git" && resource.name == "git_add" };
