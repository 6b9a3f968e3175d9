tools:
  wiki/search: {readOnly: true}

cases:
  - {tool: wiki/search, expect: allow, rule: read-tools, listed: true}
  - {resource: "wiki/wiki://home", expect: allow}
  - {prompt: wiki/summarize, expect: allow}

  - name: a tool with no hints counts as a write
    tool: wiki/edit
    expect: deny
    rule: nothing-but-reading
    listed: false

  - name: a tool cannot become read-only by saying so later
    tool: wiki/edit
    readOnly: true
    reviewed: false
    expect: deny
