defaults:
  tool: files/read_text_file
  readOnly: true

cases:
  - {args: {path: /srv/work/a.txt}, expect: allow, listed: true}
  - {name: the folder itself, tool: files/list_directory, args: {path: /srv/work}, expect: allow}
  - {args: {path: /srv/work/../secrets.txt}, expect: deny, rule: folder-limit}
  - {args: {path: /srv/work-private/a.txt}, expect: deny}
  - {args: {path: a.txt}, expect: deny}
  - {args: {path: ~/a.txt}, expect: deny}
  - {name: no path, expect: deny}
  - {tool: files/read_multiple_files, args: {paths: [/srv/work/a, /srv/work/b]}, expect: allow}
  - {tool: files/read_multiple_files, args: {paths: [/srv/work/a, /etc/passwd]}, expect: deny}
  - {tool: files/move_file, args: {source: /srv/work/a, destination: /tmp/a}, expect: deny}
  - {tool: files/list_allowed_directories, expect: allow}

  - name: the server does not understand URIs
    tool: files/create_directory
    args: {path: "file:///srv/work/a"}
    expect: deny
    rule: folder-limit-no-uris
