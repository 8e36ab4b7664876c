"""A one-node cluster with real pods, kept apart from the machine. `hack/node` starts it."""
