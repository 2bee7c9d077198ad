import json
import re

MARKUP = '</script><i id="injected">x</i>'


def embedded(path, kind):
    """The data of a page's first section of this kind."""
    pattern = rf'<section class="{kind}[^>]*>.*?<script type="application/json">(.*?)</script>'
    return json.loads(re.search(pattern, path.read_text("utf-8"), re.DOTALL).group(1))
