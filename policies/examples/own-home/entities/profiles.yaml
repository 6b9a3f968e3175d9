default:
  tags: {home: "/home/{user}"}
