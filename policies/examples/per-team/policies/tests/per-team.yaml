cases:
  - name: a team uses its own server
    sandbox: {teams: [finance]}
    tool: ledger/post
    expect: allow
    rule: finance-servers

  - name: a team inherits from the team it is in
    sandbox: {teams: [platform]}
    tool: git/push
    expect: allow
    rule: engineering-servers

  - name: a sandbox is in its user's teams
    sandbox: {user: release-bot}
    tool: git/push
    expect: allow

  - name: another team's server is hidden
    sandbox: {teams: [engineering]}
    tool: ledger/post
    expect: deny
    rule: finance-only
    listed: false

  - name: no team, no access
    tool: git/push
    expect: deny
    rule: default-deny
