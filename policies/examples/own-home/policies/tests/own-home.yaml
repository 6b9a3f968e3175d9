defaults:
  sandbox: {user: ann}
  tool: files/read_text_file
  readOnly: true

cases:
  - {args: {path: /home/ann/a.txt}, expect: allow, listed: true}
  - {args: {path: /home/bob/a.txt}, expect: deny, rule: own-home}
  - {args: {path: /home/anna/a.txt}, expect: deny}
  - {sandbox: {user: bob}, args: {path: /home/bob/a.txt}, expect: allow}
  - {name: no user, sandbox: {user: ""}, args: {path: /home/ann/a.txt}, expect: deny}
  - {name: a name that is a path, sandbox: {user: ..}, args: {path: /etc/passwd}, expect: deny}

  - name: the server does not understand URIs
    tool: files/create_directory
    args: {path: "file:///home/ann/a"}
    expect: deny
    rule: own-home-no-uris
