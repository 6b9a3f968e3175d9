cases:
  - register: docs
    server: {identityURL: "https://mcp.example.com/mcp"}
    expect: allow

  - register: tracker
    server: {type: remote-no-dcr, requiresOAuth: true}
    expect: allow

  - register: files
    server: {type: local-stdio, command: npx, args: [-y, some-server]}
    expect: deny
    rule: remote-servers-only

  - register: image
    server: {type: container-stdio}
    expect: deny
