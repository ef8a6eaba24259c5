"""Find links that lead nowhere, in the manual, the notebooks or the built site: python tests/links.py FOLDER"""

import json
import re
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import mistune


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.links, self.anchors = [], set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("href", "src") and value]
        self.anchors |= {value for name, value in attributes if name == "id"}


@cache
def read(path):
    text = path.read_text("utf-8")
    if path.suffix == ".html":
        return Page(text)
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    page = Page(mistune.html(text))
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    page.anchors |= {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return page


def broken(paths):
    for path in paths:
        for link in map(urlsplit, read(path).links):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            if link.scheme:
                continue
            if not target.exists() or (link.fragment and unquote(link.fragment) not in read(target).anchors):
                yield f"{path}: {link.geturl()}"


if __name__ == "__main__":
    pages = sorted(Path(sys.argv[1]).rglob("*.html"))
    problems = list(broken(pages))
    print(*problems, f"{len(pages)} pages, {len(problems)} broken links", sep="\n")
    sys.exit(bool(problems) or not pages)
