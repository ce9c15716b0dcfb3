"""Real servers for tests and benchmarks, each on free loopback ports."""
