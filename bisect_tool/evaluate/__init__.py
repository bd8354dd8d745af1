"""Accuracy, agreement and latency over a data set, and the executors that suites use too."""
