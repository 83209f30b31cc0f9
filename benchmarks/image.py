"""The image's size and build time. As root, with the test extra: `python -m benchmarks.image`.

No layer is reused. The base is the tests' stand-in for python:slim, so go by the size added to it.
"""

import time

from tests.image.harness import CACHE, base, build, size_of


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    beneath = size_of(base())
    began = time.monotonic()
    image = build(afresh=True)
    seconds, size = time.monotonic() - began, size_of(image.id)
    print(f"{size / 1e6:.0f} MB unpacked, of which {(size - beneath) / 1e6:.0f} MB are added to the base")
    print(f"Built in {seconds:.0f} s")


if __name__ == "__main__":
    main()
