"""The `decoop` command. Subcommands import their work when they run, so that `--help` is instant."""
