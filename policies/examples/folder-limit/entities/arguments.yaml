# @modelcontextprotocol/server-filesystem, registered as "files". With no `base`, a relative path is
# refused, so this holds whichever folders the server is started with.
files/*:
  path: [path, paths, source, destination]
