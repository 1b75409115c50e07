"""The `logo-monitor` command line: one module per subcommand, for parsing and output only."""
