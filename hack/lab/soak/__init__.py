"""Real traffic under faults. docs/performance.md says what is checked."""
