default:
  mode: dynamic
reviewer:
  mode: static
  servers: [notes]
