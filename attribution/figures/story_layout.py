"""Where a story's parts stand. The dashboard and the HTML report both draw this data with `story.css`.

Places are shares of the width, and text is cut to its box by the style sheet, so nothing overlaps in any font.
A step in another lane starts beneath the one before it, which leaves room for the words of the link between them.
"""

from importlib.resources import files
from typing import Any, NamedTuple

from attribution.core import Correction, Run, Verdict, count, one_line
from attribution.evidence import Evidence
from attribution.figures.story import Card, Story, story_of
from attribution.figures.story_links import Link

# In pixels, for a window 1,280 wide.
_WIDTH, _CARD_LETTERS = 880, 26
_CARD_HEIGHT, _CARD_LINE, _CARD_GAP = 153, 14, 5
_NODE_WIDTHS = range(300, 140, -10)
_MARKED_SHARE = 1.35
_LETTER, _GAP = 5.9, 14
_LEGEND = {
    "red": "the fault, or its value",
    "amber": "other trouble",
    "judged": "a model's choice",
    "observed": "shown in the log",
    "inferred": "inferred by a model",
    "order": "later, no link shown",
}
_COLOURS = {"fault": "red", "carried": "red", "warning": "amber"}


class _Place(NamedTuple):
    turn: float
    """Where the link into the node starts to run along the node's lane."""
    left: float
    right: float


def story_drawing(run: Run, evidence: Evidence, subject: Verdict | Correction | None, name: str = "") -> dict[str, Any]:
    """The story as plain data. Its `parts` are links and nodes in turn, and each `style` holds only numbers."""
    story = story_of(run, evidence, subject, name, fits=lambda story: _places(story, _NODE_WIDTHS[-1])[1] <= _WIDTH)
    lanes, rows = _lanes(story)
    layouts = [_places(story, node_width) for node_width in _NODE_WIDTHS]
    places, width = next((layout for layout in layouts if layout[1] <= _WIDTH), layouts[-1])

    def style(left: float, right: float, row: int, from_row: int | None = None) -> str:
        box = f"--x:{100 * left / width:.1f}%;--w:{100 * (right - left) / width:.1f}%;--row:{row}"
        return box if from_row in (None, row) else f"{box};--from:{from_row}"

    parts = []
    for node, link, place, row, before in zip(story.nodes, story.links, places, rows, [0, *rows], strict=False):
        parts.append(_link_part(link, len(lanes)) | {"style": style(place.turn, place.left, row, before)})
        names = {"lane": one_line(node.lane, 60), "tag": one_line(node.tag, 80)}
        part = "missing" if node.tone == "missing" else "node"
        parts.append(node._asdict() | names | {"part": part, "style": style(place.left, place.right, row)})
    parts.append(_link_part(story.links[-1], len(lanes)) | {"style": style(places[-1].right, width, rows[-1])})
    parts[0]["style"] += f";--name:{100 * _name_width(lanes[0]) / places[0].left:.0f}%"  # its words keep clear of it
    kinds: set[str] = {link.kind for link in story.links}
    kinds |= {"judged" for node in story.nodes if node.inferred}
    kinds |= {_COLOURS.get(node.tone, "") for node in story.nodes}
    ends = [_name_width(lanes[0]), *(places[rows.index(row)].turn for row in range(1, len(lanes)))]
    return {
        "headline": story.headline._asdict(),
        "asked": _card(story.asked),
        "result": _card(story.result),
        "lanes": [{"name": one_line(name, 60), "style": style(0, ends[row], row)} for row, name in enumerate(lanes)],
        "parts": parts,
        "legend": [(kind, words) for kind, words in _LEGEND.items() if kind in kinds],
    }


def story_style() -> str:
    """The style sheet. The page that uses it sets the colours that it names at its top."""
    return files("attribution.figures").joinpath("story.css").read_text("utf-8")


def _lanes(story: Story) -> tuple[list[str], list[int]]:
    """Their names, and each node's row. They stand in the order in which the story reaches them."""
    lanes = list(dict.fromkeys(node.lane for node in story.nodes))
    return lanes, [lanes.index(node.lane) for node in story.nodes]


def _places(story: Story, node_width: int) -> tuple[list[_Place], float]:
    """Each node's place, and the width of it all."""
    _, rows = _lanes(story)
    places: list[_Place] = []
    for node, link, row in zip(story.nodes, story.links, rows, strict=False):
        width = node_width * (_MARKED_SHARE if node.tone in ("fault", "person") else 1)
        width = min(width, max(90, 70 + _LETTER * len(node.tag), 20 + _LETTER * len(node.text)))
        if node.tone == "missing":
            width = min(max(90, 20 + _LETTER * len(node.text)), 190)
        if not places:
            turn, left = 0.0, _name_width(node.lane) + (_link_width(link) if link.words else 0)
        else:
            last, last_row = places[-1], rows[len(places) - 1]
            crossed = range(min(row, last_row), max(row, last_row) + 1)
            taken = [place.right for place, other in zip(places[:-1], rows, strict=False) if other in crossed]
            named = _name_width(node.lane) if row not in rows[: len(places)] else 0
            turn = last.right if row == last_row else min(max(last.left, named, *taken) + _GAP, last.right - _GAP)
            left = turn + _link_width(link)
            width = max(width, last.right + 2 * _GAP - left)  # so that the next link can leave it clear of this one
        places.append(_Place(turn, left, left + width))
    return places, places[-1].right + _link_width(story.links[-1])


def _name_width(name: str) -> float:
    return min(max(22 + 1.25 * _LETTER * len(name), 70), 150)


def _link_width(link: Link) -> float:
    """Longer words take two lines."""
    longest = max(map(len, link.words.split()), default=0)
    letters = len(link.words) if len(link.words) < 15 else max(longest, 0.66 * len(link.words))
    words = min(_LETTER * letters + 18, 140) if link.words else 0
    fold = _LETTER * len(f"{len(link.folded):,} steps") + 20 if link.folded else 0
    return max(words, fold, 26)


def _link_part(link: Link, lanes: int) -> dict[str, Any]:
    """Four lanes leave room for only one line under a link."""
    words = f"{count(len(link.folded), 'step')}\nhidden" if lanes < 4 else f"{len(link.folded):,} hidden"
    fold = {"first": link.folded[0], "last": link.folded[-1], "words": words} if link.folded else None
    tone = "carried" if link.carries_fault else "plain"
    return {"part": "link", "kind": link.kind, "words": link.words, "tone": tone, "fold": fold}


def _card(card: Card) -> dict[str, Any]:
    """Each line gets a share of the card's height, and a short one leaves what it does not need to the others."""
    needs = [bool(heading) + 1 + len(text) // _CARD_LETTERS for heading, text in card.lines]
    left, shares = (_CARD_HEIGHT - _CARD_GAP * len(needs)) // _CARD_LINE, {}
    for done, line in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        fair = left // (len(needs) - done)
        shares[line] = fair if done == len(needs) - 1 else min(needs[line], fair)
        left -= shares[line]
    lines = [
        {"heading": heading, "text": text, "style": f"--lines:{shares[n]}"}
        for n, (heading, text) in enumerate(card.lines)
    ]
    return card._asdict() | {"lines": lines}
