defaults:
  tool: mail/send

cases:
  - {args: {to: "Ann <ann@ACME.test>; bob@acme.test"}, expect: allow, listed: true}
  - {args: {to: "x@other.test, bob@acme.test"}, expect: approval, rule: outside-mail}
  - {args: {to: [ann@acme.test], bcc: [x@other.test]}, expect: approval}
  - {args: {to: '"ann@acme.test" <x@other.test>'}, expect: approval}
  - {args: {to: "x%other.test@acme.test"}, expect: deny}
  - {args: {to: "ann@acme.test\nBcc: x@other.test"}, expect: deny}
