"""The workspace page: one HTML file in which every verdict and figure was worked out here, in Python."""
