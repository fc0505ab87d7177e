"""The results of benchmarks, and public data sets of labelled runs."""
