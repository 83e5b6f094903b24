"""The graph of daemon ops that both front ends build, and the call that runs it."""
