"""Reads HTML from stdin and prints it as Markdown. Its arguments are the URL and the charset.

It runs as a process of its own, because a hostile page can keep a parser busy for hours.
"""

import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import ATX, MarkdownConverter


def main(url: str, charset: str) -> None:
    """Links are made absolute, so that the model can follow them."""
    page = BeautifulSoup(sys.stdin.buffer.read(), "html.parser", from_encoding=charset or None)
    for element in page.select("script, style, template, svg, img[src^='data:']"):
        element.extract()
    for link in page.select("a[href]"):
        with suppress(ValueError):
            target = str(link["href"])
            link["href"] = "" if target.startswith("#") else urljoin(url, target)
    converter = MarkdownConverter(
        heading_style=ATX, escape_asterisks=False, escape_underscores=False
    )
    sys.setrecursionlimit(20_000)  # each tag that a page leaves open is one more level
    sys.stdout.buffer.write(converter.convert_soup(page).strip().encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
