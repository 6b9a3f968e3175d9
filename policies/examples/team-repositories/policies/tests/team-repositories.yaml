defaults: {create_sandbox: dev, ttl: 1h}
cases:
  - name: no repository
    sandbox: {user: ann}
    expect: allow

  - name: the team's own, in any letter case
    sandbox: {user: ann, teams: [payments], repos: [acme/billing, Acme/Ledger]}
    expect: allow

  - name: one of another team's
    sandbox: {user: ann, teams: [payments], repos: [acme/billing, acme/shop]}
    expect: deny
    rule: team-repositories

  - name: a user in no team
    sandbox: {user: bob, repos: [acme/shop]}
    expect: deny

  - name: a job
    origin: job
    sandbox: {repos: [acme/shop]}
    expect: allow
