"""The version of this release. The build and the release workflow read it from here."""

__version__ = "1.0.0"
