"""Data sets that the benchmarks download or generate."""
