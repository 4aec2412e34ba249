"""The command line: one thin module per command, and the only code that prints or exits."""
