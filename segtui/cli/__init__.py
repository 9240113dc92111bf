"""The command line. Modules here import what is slow inside their commands, so that --help is instant."""
