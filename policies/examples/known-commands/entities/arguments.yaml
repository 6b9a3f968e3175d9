shell/run: {command: [command]} # a shell line
shell/exec: {argv: [args]} # a list of words, with the program first
