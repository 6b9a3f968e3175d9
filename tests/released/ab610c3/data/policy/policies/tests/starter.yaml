# What starter.cedar decides. `cedargate policy test` and `policy apply` run every file here.
#
# Because of only_rules, these cases see the starter's rules alone, and are skipped once one of
# them is gone. Leave it out of your own files, so that they test the whole policy.
only_rules:
  - register-servers
  - read-only-tools
  - resources-and-prompts
  - built-in-tools
  - approve-config-changes
  - trusted-servers
  - approve-other-tools
  - unreviewed-tools

cases:
  - name: a server may be registered
    register: any-server
    expect: allow

  - name: a read-only tool is allowed
    tool: any-server/search
    readOnly: true
    expect: allow
    rule: read-only-tools

  - name: any other tool needs approval
    tool: any-server/delete
    expect: approval
    listed: true

  - name: a trusted server needs no approval
    tool: any-server/delete
    server: {groups: [trusted]}
    expect: allow
    rule: trusted-servers

  - name: a tool that has changed is refused and hidden
    tool: any-server/search
    readOnly: true
    reviewed: false
    expect: deny
    rule: unreviewed-tools
    listed: false

  - {resource: "any-server/file:///notes.txt", expect: allow}
  - {prompt: any-server/summarize, expect: allow}
  - {builtin: mcp-find, expect: allow}
  - {builtin: mcp-config-set, expect: approval}
  - {sample: any-server, expect: deny, rule: default-deny}
  - {list_roots: any-server, expect: deny, rule: default-deny}
