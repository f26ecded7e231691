"""A web page of each label's least certain images, which are the ones worth a look."""

import base64
import heapq
import html
import io
from collections import Counter, defaultdict
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.images import read_image
from decoop.outputs import PAGE
from decoop.tabular import printable

IMAGES_PER_LABEL = 12
THUMBNAIL = 160
HEAD = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Least certain images</title>
<meta name="generator" content="{PAGE.mark}">
<style>
body {{ font: 14px system-ui, sans-serif; margin: 2em }}
section {{ display: flex; flex-wrap: wrap; gap: 12px }}
figure {{ margin: 0; width: {THUMBNAIL}px; overflow-wrap: anywhere }}
img {{ width: {THUMBNAIL}px; height: {THUMBNAIL}px; object-fit: contain; background: #eee }}
small {{ color: #666; font-weight: normal }}
</style>
<h1>Least certain images</h1>
"""


class ContactSheet:
    """Keeps a few paths for each label, however many images pass."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.doubtful: dict[str, list[tuple[float, str]]] = defaultdict(list)  # heaps, the surest on top

    def add(self, path: str, label: str, probability: float) -> None:
        self.counts[label] += 1
        heap = self.doubtful[label]
        (heapq.heappush if len(heap) < IMAGES_PER_LABEL else heapq.heappushpop)(heap, (-probability, path))

    def save(self, target: Path) -> None:
        parts = [HEAD]
        for label, heap in sorted(self.doubtful.items()):
            parts.append(f"<h2>{_text(label)} <small>{len(heap)} of {self.counts[label]}</small></h2>\n<section>")
            parts += [
                f'<figure><img alt="" src="{_thumbnail(path)}"><figcaption>{-negated:.0%} '
                f"<small>{_text(path)}</small></figcaption></figure>"
                for negated, path in sorted(heap, reverse=True)
            ]
            parts.append("</section>")
        PAGE.write(target, "\n".join(parts).encode())


def _text(text: str) -> str:
    return html.escape(printable(text))


def _thumbnail(path: str) -> str:
    """In the page itself, so that it can be moved or sent."""
    try:
        image = read_image(path, as_displayed=True)
    except DecoopError:  # it has gone since it was classified
        return "data:,"
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(content := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
