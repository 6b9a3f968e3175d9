cases:
  - register: docs
    server: {identityURL: "https://mcp.example.com/mcp"}
    expect: allow

  - register: time
    server: {command: mcp-server-time, confined: true}
    expect: allow

  - register: time
    server: {command: mcp-server-time}
    expect: deny
    rule: confined-servers-only

  - register: git
    server: {readFolders: [/srv/work/docs], writeFolders: [/srv/work/ann], allowedHosts: [api.github.com]}
    expect: allow

  - register: files
    server: {readFolders: [/srv/work/docs, /srv/workers]}
    expect: deny
    rule: folders-in-work

  - register: fetch
    server: {allowedHosts: [api.github.com, "*.example.com"]}
    expect: deny
    rule: known-server-hosts
