defaults: {create_sandbox: dev}
cases:
  - name: a week
    ttl: 7d
    expect: allow

  - name: longer
    ttl: 8d
    expect: deny
    rule: tokens-expire

  - name: no expiry
    expect: deny
    rule: tokens-expire
