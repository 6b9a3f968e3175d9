defaults:
  tool: crm/get_customer
  sandbox: {user: ann}
  schema: {properties: {id: {type: string}}}

cases:
  - name: the last customer of the day
    past: {customers: {distinct: 49}}
    steps:
      - {name: the 50th, args: {id: C-50}, expect: allow, rule: get-customer}
      - {name: the 51st, args: {id: C-51}, expect: deny, rule: customer-limit, listed: true}
      - {name: from another sandbox, sandbox: {name: second}, args: {id: C-51}, expect: deny}
      - {name: one that she has opened, args: {id: C-50}, expect: allow}
      - {name: a day later, args: {id: C-51}, time: 2026-01-06T12:00:00Z, expect: allow}

  - {name: no id, expect: deny, rule: one-customer-a-call}
  - {name: many ids at once, args: {id: [C-1, C-2]}, schema: {}, expect: deny}
