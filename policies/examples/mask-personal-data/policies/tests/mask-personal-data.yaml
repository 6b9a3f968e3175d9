defaults:
  tool: crm/get_customer

cases:
  - {name: the call itself, expect: allow, rule: tools-with-masking}
  - {result: "Ann pays by 4111 1111 1111 1111", expect: mask, rule: mask-personal-data}
  - {result: {customer: CUST-004217}, expect: mask}
  - {resource: "crm/customers://all", result: "Ann, 123-45-6789", expect: mask}
  - {result: "Ann has 3 open orders", expect: allow}
  - {name: only a string can be masked, result: {card: 4111111111111111}, expect: deny}
  - {name: another server, tool: files/read_text_file, result: "CUST-004217", expect: allow}
