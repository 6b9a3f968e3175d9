tools:
  crm/get_customer: {openWorld: false}

cases:
  - name: from a tool
    steps:
      - {tool: crm/get_customer, result: "Ann pays by invoice", expect: allow}
      - {tool: mail/send, expect: allow, rule: tools-until-cards}
      - {tool: crm/get_customer, result: "Bob pays by 4111 1111 1111 1111", expect: allow}
      - {tool: mail/send, expect: approval, rule: no-sending-after-cards, approver: operator}
      - {name: work inside goes on, tool: crm/get_customer, expect: allow}
      - {name: another sandbox, tool: mail/send, sandbox: {name: other}, expect: allow}

  - name: from a resource
    steps:
      - {resource: "crm/customers://bob", result: "4111-1111-1111-1111", expect: allow}
      - {tool: mail/send, expect: approval}

  - name: from a prompt
    steps:
      - {prompt: crm/reminder, result: "Your card 4111111111111111 has expired", expect: allow}
      - {tool: mail/send, expect: approval}
