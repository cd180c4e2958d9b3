"""A module for each subcommand, with a function of the same name. Heavy imports wait for use."""
