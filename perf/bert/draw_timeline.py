#!/usr/bin/env python3
"""Draws the start of each pass in a timeline of tutti-bert's, with the collectives of rank 0's trace, as SVG:

TUTTI_TRACE=traces mpirun -np 2 tutti-bert --batch 32 --timeline compute.json
draw_timeline.py compute.json traces/*-rank0.json --milliseconds 6 > timeline.svg
"""

import argparse
import json
import pathlib
from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]

LEFT, WIDTH, TRACK, PITCH, PANEL = 110, 760, 18, 21, 90
COLOURS = {
    "attention": "#56b4e9",
    "projection": "#0072b2",
    "up": "#8fd3a8",
    "down": "#00804f",
    "LayerNorm": "#999999",
    "AllReduce": "#e69f00",
}


def read_slices(path: pathlib.Path) -> list[Event]:
    return [event for event in json.loads(path.read_text()) if event["ph"] == "X" and event["name"] in COLOURS]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{words}</text>'


def box(x: float, y: float, width: float, height: float, name: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{COLOURS[name]}"/>'


def draw_track(title: str, slices: list[Event], start: float, span: float, y: float) -> Iterator[str]:
    shown = [event for event in slices if start <= event["ts"] < start + span]
    if shown:
        yield text(10, y + 14, title)
    for event in shown:
        begin = (event["ts"] - start) / span
        width = min(event["dur"] / span, 1 - begin) * WIDTH
        yield box(LEFT + begin * WIDTH, y, max(width - 1, 0.5), TRACK, event["name"])


def draw(computation: list[Event], traces: list[list[Event]], modes: list[str], milliseconds: int) -> Iterator[str]:
    bottom = len(modes) * PANEL
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 55}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    yield f'<rect {size} fill="white"/>'
    for index, mode in enumerate(modes):
        own = [event for event in computation if event["cat"] == mode]
        top = index * PANEL + 24
        yield text(10, top - 6, f"--overlap {mode}", ' font-weight="bold"')
        yield from draw_track("computation", own, own[0]["ts"], milliseconds * 1e3, top)
        for track, trace in enumerate(traces, 1):
            yield from draw_track(f"communicator {track}", trace, own[0]["ts"], milliseconds * 1e3, top + track * PITCH)
    for tick in range(milliseconds + 1):
        yield text(LEFT + tick * WIDTH / milliseconds, bottom + 10, f"{tick} ms", ' text-anchor="middle"')
    drawn = {"AllReduce"} | {event["name"] for event in computation if event["cat"] in modes}
    for index, name in enumerate(name for name in COLOURS if name in drawn):
        yield box(LEFT + index * 120, bottom + 28, 14, 14, name)
        yield text(LEFT + index * 120 + 20, bottom + 40, name)
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timeline", type=pathlib.Path)
    parser.add_argument("traces", type=pathlib.Path, nargs="+", help="one for each communicator")
    parser.add_argument("--ways", nargs="+", default=["off", "chunks", "halves"])
    parser.add_argument("--milliseconds", type=int, default=6)
    arguments = parser.parse_args()
    computation = read_slices(arguments.timeline)
    if missing := set(arguments.ways) - {event["cat"] for event in computation}:
        parser.error(f"the timeline has no pass of {', '.join(sorted(missing))}")
    if arguments.milliseconds < 1:
        parser.error("--milliseconds must be at least 1")
    traces = sorted(map(read_slices, arguments.traces), key=len, reverse=True)
    print("\n".join(draw(computation, traces, arguments.ways, arguments.milliseconds)))


if __name__ == "__main__":
    main()
