from tests.capture.conftest import fake, project

__all__ = ["fake", "project"]
