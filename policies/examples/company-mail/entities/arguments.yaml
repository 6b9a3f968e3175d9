# Name every argument that takes an address. `cedargate mcp inspect mail` shows them.
mail/send: {email: [to, cc, bcc]}
