defaults:
  args: {url: "https://other.test/?db=postgres://app:made-up@db.test/shop"}

cases:
  - {tool: fetch/fetch, readOnly: true, expect: deny, rule: no-secrets-out, listed: true}
  - {tool: fetch/fetch, args: {url: "https://other.test/"}, expect: allow, rule: tools-without-secrets}
  - {name: a tool that stays inside, tool: files/write_file, openWorld: false, expect: allow}
  - {tool: files/write_file, openWorld: false, reviewed: false, expect: deny}
  - {prompt: fetch/fetch, expect: deny, rule: no-secrets-in-reads}
  - {resource: "web/https://app:made-up@other.test/", expect: deny, rule: no-secrets-in-reads}
  - {resource: "web/https://other.test/", expect: allow, rule: all-resources-and-prompts}
