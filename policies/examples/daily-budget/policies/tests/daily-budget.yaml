defaults:
  tool: bank/pay
  sandbox: {user: ann}
  schema: {properties: {amount: {type: number}}}

cases:
  - {name: all that is left, past: {payments: {sum: 900}}, args: {amount: 100}, expect: allow}
  - name: a cent more
    past: {payments: {sum: 900}}
    args: {amount: 100.01}
    expect: deny
    rule: daily-budget
    listed: true
  - {name: a negative amount gives nothing back, args: {amount: -500}, expect: deny}
  - {name: no amount, expect: deny, rule: count-payments}

  - name: a day of payments
    steps:
      - {args: {amount: 600}, time: 2026-01-05T09:00:00Z, expect: allow, rule: pay}
      - {name: another sandbox of hers, sandbox: {name: second}, args: {amount: 600}, expect: deny}
      - {name: a refused payment costs nothing, args: {amount: 400}, expect: allow}
      - {name: another user, sandbox: {user: bob}, args: {amount: 600}, expect: allow}
      - {name: after midnight, args: {amount: 1}, time: 2026-01-06T01:00:00Z, expect: deny}
      - {name: a day later, args: {amount: 1000}, time: 2026-01-06T09:00:00Z, expect: allow}
