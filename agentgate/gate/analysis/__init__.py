"""Analyses of stored runs that take no part in the gate's verdict: metrics, trends, drift and rankings."""
