"""Reads the data in an HTML report, as its script does."""

import base64
import gzip
import json
import re

_BLOCK = re.compile(r'<script type="text/plain" id="([\w-]+)">([^<]*)</script>')


def read_blocks(page):
    found = _BLOCK.findall(page.decode())
    assert found, "the page holds no data"
    return {name: json.loads(gzip.decompress(base64.b64decode(data))) for name, data in found}


def read_page_text(page):
    """All that the page holds, packed or not."""
    return page.decode() + json.dumps(read_blocks(page), ensure_ascii=False)
