"""The wire contract, generated from proto/opmux/v1/opmux.proto by `./dev generate`."""
