# @modelcontextprotocol/server-filesystem, registered as "files"
files/*:
  path: [path, paths, source, destination]
  base: /home # the one folder that the server is started with
