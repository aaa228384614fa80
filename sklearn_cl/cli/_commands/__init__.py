"""One module per command. Each imports the library lazily, so that --help is fast."""
