tools:
  issues/search: {readOnly: true}

cases:
  - name: the last write of the hour
    past: {writes: {count: 19}}
    steps:
      - {name: a read is not counted, tool: issues/search, expect: allow, rule: any-tool}
      - {name: the 20th, tool: issues/comment, expect: allow}
      - {name: the 21st, tool: issues/comment, expect: deny, rule: write-rate, listed: true}
      - {name: reading goes on, tool: issues/search, expect: allow}
      - {name: a changed tool, tool: issues/search, reviewed: false, expect: deny}
      - {name: an hour later, tool: issues/comment, time: 2026-01-05T13:00:00Z, expect: allow}
