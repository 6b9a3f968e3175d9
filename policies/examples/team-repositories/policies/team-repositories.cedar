// Whoever makes a sandbox chooses its repositories, and those decide which servers and rules apply.
// Each list says all that one sandbox of that team's member may name.
@id("team-repositories")
@reason("a sandbox may name only the repositories of its user's team")
forbid (
  principal,
  action == MCP::Action::"createSandbox",
  resource
)
when { !resource.repositories.isEmpty() }
// A job's repositories come from its JWT, as entities/issuers.yaml says.
unless { resource.origin == "job" }
unless
{
  principal in MCP::Team::"payments" &&
  ["acme/billing", "acme/ledger"].containsAll(resource.repositories)
}
unless
{
  principal in MCP::Team::"web" &&
  ["acme/shop", "acme/site"].containsAll(resource.repositories)
};
