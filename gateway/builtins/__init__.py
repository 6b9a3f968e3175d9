"""The built-in tools. Each call that one of them makes passes the gate again."""
