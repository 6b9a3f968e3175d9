defaults:
  tool: sqlite/read_query
  readOnly: true

cases:
  - {args: {query: "SELECT count(*) FROM Orders WHERE note = 'a; b'"}, expect: allow, listed: true}
  - {args: {query: SELECT 1; DELETE FROM orders}, expect: deny, rule: read-only-sql}
  - {args: {query: SELECT * FROM orders WHERE id IN (SELECT id FROM users)}, expect: deny}
  - {args: {query: "SELECT load_extension('a')"}, expect: deny}
  - {tool: sqlite/write_query, args: {query: UPDATE orders SET paid = 1}, expect: deny}
  - {tool: sqlite/list_tables, expect: allow}
  - {tool: sqlite/append_insight, expect: deny, listed: false}
