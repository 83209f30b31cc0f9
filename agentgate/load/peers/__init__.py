"""Agentura's and AgentCarousel's files, translated into our own config and cases."""
