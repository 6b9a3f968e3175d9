"""The database: tables, migrations, and the in-memory snapshot that follows it."""
