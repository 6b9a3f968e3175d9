# mcp-server-sqlite, registered as "sqlite"
sqlite/*_query: {sql: [query], dialect: sqlite}
sqlite/create_table: {sql: [query], dialect: sqlite}
