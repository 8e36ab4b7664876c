"""The benchmarks. Each checks its subjects' answers before it times them."""
