defaults:
  tool: fetch/fetch
  readOnly: true

cases:
  - {args: {url: "https://acme.test/"}, expect: allow, listed: true}
  - {args: {url: "https://Wiki.ACME.test/a?b=1"}, expect: allow}
  - {args: {url: "http://acme.test/"}, expect: deny, rule: known-hosts}
  - {args: {url: "https://acme.test:8443/"}, expect: deny}
  - {args: {url: "https://other.test/.acme.test/"}, expect: deny}
  - {args: {url: "https://acme.test.other.test/"}, expect: deny}
  - {args: {url: "https://acme.test@other.test/"}, expect: deny}
  - {args: {url: "https://2130706433/"}, expect: deny}
