"""Memory that this process shares with the daemon."""
