tools:
  crm/list_customers: {openWorld: false}

cases:
  - name: a page, then customers
    steps:
      - {tool: fetch/fetch, expect: allow, rule: all-tools}
      - {name: one kind alone is no risk, tool: mail/send, expect: allow}
      - {tool: crm/list_customers, expect: allow}
      - {tool: mail/send, expect: approval, rule: no-sending, listed: true}
      - {name: a URL carries data too, tool: fetch/fetch, openWorld: false, expect: approval}
      - {name: work inside goes on, tool: crm/list_customers, expect: allow}
      - {name: so does a prompt, prompt: fetch/fetch, expect: approval}
      - {name: another sandbox, tool: mail/send, sandbox: {name: other}, expect: allow}
      - {name: a year later, tool: mail/send, time: 2027-01-05, expect: approval}

  - name: customers as a resource, then a page as a prompt
    steps:
      - {resource: "crm/customers://all", expect: allow, rule: read-resources}
      - {prompt: fetch/fetch, expect: allow, rule: fetch-prompt}
      - {tool: mail/send, expect: approval}
