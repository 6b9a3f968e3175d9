// The agent may use the CRM, but sees no card, account, social security or customer number in it.
@id("tools-with-masking")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource
);

// It covers the server's tools, resources and prompts. A result with no match is left as it is.
@id("mask-personal-data")
@mask("card, iban, us-ssn, customer-number")
forbid (
  principal,
  action == MCP::Action::"receiveResult",
  resource in MCP::Server::"crm"
);
