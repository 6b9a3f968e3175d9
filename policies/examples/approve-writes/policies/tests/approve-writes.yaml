cases:
  - {tool: tracker/search, readOnly: true, expect: allow, rule: reads}
  - {tool: tracker/comment, destructive: false, expect: approval, rule: confirm-writes}

  - name: a tool with no hints counts as destructive
    tool: tracker/delete
    expect: approval
    rule: operator-confirms-destruction
    listed: true

  - name: a changed tool is not trusted to be read-only
    tool: tracker/search
    readOnly: true
    reviewed: false
    expect: approval
