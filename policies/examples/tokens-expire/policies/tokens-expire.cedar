// `lifetime` is in seconds, and is absent if the token would never expire.
@id("tokens-expire")
@reason("a token must expire within 7 days; give --ttl")
forbid (
  principal,
  action == MCP::Action::"createSandbox",
  resource
)
unless { resource has lifetime && resource.lifetime <= 604800 };
