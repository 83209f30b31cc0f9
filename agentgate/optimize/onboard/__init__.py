"""The steps of `pipeline onboard`."""
