"""A real control plane, OpenSandbox server and sandgate on loopback, for the demo and the tests."""
