"""Gets calls to the daemon and their results back, over gRPC and shared memory."""
