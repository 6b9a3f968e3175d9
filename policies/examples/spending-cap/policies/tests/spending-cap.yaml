defaults:
  tool: bank/pay
  schema:
    properties:
      amount: {type: number}
      currency: {type: string, default: EUR}

cases:
  - {name: small, args: {amount: 12.5}, expect: allow, rule: payments, listed: true}
  - {name: the most without asking, args: {amount: 100}, expect: allow}
  - {name: large, args: {amount: 100.01}, expect: approval, rule: confirm-large-payments}
  - {name: at the cap, args: {amount: 500}, expect: approval}
  - {name: a cent over the cap, args: {amount: 500.01}, expect: deny, rule: payment-cap}
  - {name: with an exponent, args: {amount: 1e3}, expect: deny}
  - {name: as text, args: {amount: "50"}, expect: deny}
  - {name: negative, args: {amount: -0.01}, expect: deny}
  - {name: no amount, expect: deny}
  - {name: another currency, args: {amount: 5, currency: BTC}, expect: deny}
