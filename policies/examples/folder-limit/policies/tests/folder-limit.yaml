defaults:
  tool: files/read_text_file
  expect: deny

cases:
  - {name: inside, args: {path: /srv/work/notes.txt}, expect: allow, listed: true}
  - {name: the folder itself, tool: files/list_directory, args: {path: /srv/work}, expect: allow}
  - {name: outside, args: {path: /etc/passwd}, rule: path-in-folder}
  - {name: relative, args: {path: notes.txt}}
  - {name: the home folder, args: {path: ~/notes.txt}}
  - {name: climbing out, args: {path: /srv/work/../secrets.txt}}
  - {name: a sibling with the same start, args: {path: /srv/work-private/notes.txt}}
  - {name: no path}

  - name: a move inside
    tool: files/move_file
    args: {source: /srv/work/a, destination: /srv/work/b}
    expect: allow

  - name: a move out
    tool: files/move_file
    args: {source: /srv/work/a, destination: /tmp/a}
    rule: move-in-folder

  - name: a move in
    tool: files/move_file
    args: {source: /etc/passwd, destination: /srv/work/a}

  - name: a list of paths is never judged
    tool: files/read_multiple_files
    args: {paths: [/srv/work/notes.txt]}
    rule: known-file-tools-only
    listed: false
