"""Halving the graph, where a survey cannot be had or hides the fault."""
