"""Class-incremental classification: the benchmarks of the LYNX and PLAN papers."""
