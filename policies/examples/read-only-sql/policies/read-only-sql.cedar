// Allows queries of two tables. A function, or a table such as pragma_optimize, can write too, so
// both are listed.
@id("database-tools")
permit (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"sqlite"
);

@id("read-only-sql")
@reason("only queries of orders and items may be run, with the usual functions")
forbid (
  principal,
  action == MCP::Action::"invokeTool",
  resource in MCP::Server::"sqlite"
)
unless
{
  ["list_tables", "describe_table"].contains(resource.name) ||
  context has sql &&
  context.sql.readOnly &&
  ["orders", "items"].containsAll(context.sql.tables) &&
  ["count", "sum", "avg", "min", "max"].containsAll(context.sql.functions)
};
