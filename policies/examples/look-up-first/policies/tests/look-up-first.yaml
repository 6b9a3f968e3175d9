tools:
  shop/get_order:
    schema: {type: object, properties: {id: {type: string}}}
  shop/refund_order:
    schema: {type: object, properties: {order_id: {type: string}}}

defaults:
  tool: shop/refund_order

cases:
  - {name: no look-up, args: {order_id: A-1}, expect: deny, rule: look-up-first, listed: true}

  - name: after a look-up
    steps:
      - {tool: shop/get_order, args: {id: A-1}, expect: allow, rule: shop}
      - {name: the same order, args: {order_id: A-1}, expect: allow}
      - {name: another order, args: {order_id: A-2}, expect: deny}
      - {name: a name that this tool ignores, args: {id: A-1, order_id: A-2}, expect: deny}
      - {name: no order, expect: deny}
      - {name: too late, args: {order_id: A-1}, time: 2026-01-05T12:10:00Z, expect: deny}

  - name: after a look-up that failed
    steps:
      - {tool: shop/get_order, args: {id: A-9}, fails: true, expect: allow}
      - {args: {order_id: A-9}, expect: deny}
