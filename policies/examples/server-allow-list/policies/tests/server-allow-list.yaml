defaults:
  register: docs

cases:
  - name: a listed endpoint
    server: {identityURL: "https://mcp.example.com/mcp"}
    expect: allow

  - name: any path on a listed host
    server: {identityURL: "https://tools.example.org/search/mcp"}
    expect: allow

  - name: a host that only starts like a listed one
    server: {identityURL: "https://tools.example.org.example.net/mcp"}
    expect: deny
    rule: known-servers-only

  - name: a listed host without TLS
    server: {identityURL: "http://mcp.example.com/mcp"}
    expect: deny

  - name: a local command
    server: {identityURL: /usr/bin/node, command: node}
    expect: deny
