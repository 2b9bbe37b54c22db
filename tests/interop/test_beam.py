"""Random groupings give the same panes in Tidemill as on Beam's Java direct runner.

Beam's answers become the expectations of a transcript, which `transcripts` runs on the engine.
BEAM_SEEDS=1000:3000 tries another range of seeds.
"""

import collections
import copy
import dataclasses
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from beam.cases import random_case
from conftest import set_by_run

SEEDS = range(*map(int, os.environ.get("BEAM_SEEDS", "0:600").split(":")))
PROCESSES = 3

pytestmark = pytest.mark.timeout(3 * len(SEEDS) + 300)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The cases, each step followed by the panes that Beam emitted for it."""
    folder = tmp_path_factory.mktemp("beam")
    cases = [random_case(seed) for seed in SEEDS]
    asked, answered = folder / "cases.json", folder / "answers.json"
    asked.write_text(json.dumps(cases, default=dataclasses.asdict))
    classes = ["-cp", f"{set_by_run('BEAM_JARS')}/*:{folder}"]
    source = Path(__file__).parent / "beam/Oracle.java"
    subprocess.run(["javac", *classes, "-proc:none", "-d", folder, source], check=True)
    # The run is too short for the optimising compiler to earn its time.
    java = ["java", *classes, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    subprocess.run([*java, "Oracle", asked, answered], check=True)
    for case, answer in zip(cases, json.loads(answered.read_text()), strict=True):
        steps = []
        for step, panes in zip(case["transcript"], answer["steps"], strict=True):
            steps += [step, {"expect": panes}]
        case["transcript"] = [*steps, {"dropped_closed": answer["dropped_closed"]}]
    return cases


def transcripts(cases, folder):
    """Runs `cases` on Tidemill. JSON is also YAML."""
    file = folder / f"from_{cases[0]['name']}.yaml"
    file.write_text("\n---\n".join(json.dumps(case, default=str) for case in cases))
    command = [set_by_run("TRANSCRIPTS_BIN"), file]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def panes_of(case):
    return [pane for step in case["transcript"] for pane in step.get("expect", [])]


def features_of(case):
    """What a case exercises, judged by Beam's answer."""
    panes, windows = panes_of(case), case["window_fn"]
    if not panes:
        return set()
    found = {windows.name, *case["trigger_fn"].names(), case.get("combine", "group")}
    found |= {case["accumulation_mode"], case["timestamp_combiner"]}
    for pane in panes:
        start, last = pane["window"]
        found.add(pane["timing"])
        if not pane.get("values", pane.get("value")):
            found.add("empty last pane" if pane["final"] else "empty pane")
        if windows.name == "Sessions" and last - start >= windows.args[0]:
            found.add("merged")
    if len({pane["key"] for pane in panes}) > 1:
        found.add("several keys")
    steps = case["transcript"]
    if any(
        "clock" in step and then["expect"]
        for step, then in zip(steps[::2], steps[1::2])
    ):
        found.add("fired by the clock")
    return found


def test_tidemill_emits_the_panes_that_beam_does(cases, tmp_path):
    shares = [cases[first::PROCESSES] for first in range(PROCESSES)]
    with ThreadPoolExecutor(PROCESSES) as pool:
        runs = list(pool.map(lambda share: transcripts(share, tmp_path), shares))
    for share, run in zip(shares, runs):
        assert run.stdout == f"{len(share)} passed, 0 failed\n", run.stdout
        assert run.returncode == 0


def test_the_cases_reach_every_kind_of_pane(cases):
    counts = collections.Counter(name for case in cases for name in features_of(case))
    print(sum(len(panes_of(case)) for case in cases), "panes;", dict(counts))
    wanted = [
        *["GlobalWindows", "FixedWindows", "SlidingWindows", "Sessions", "merged"],
        *["Default", "Never", "AfterCount", "AfterProcessingTime", "AfterWatermark"],
        *["Repeatedly", "AfterAny", "AfterAll", "AfterEach", "OrFinally"],
        *["accumulating", "discarding", "group", "sum", "several keys"],
        *["OUTPUT_AT_EOW", "OUTPUT_AT_EARLIEST", "OUTPUT_AT_LATEST"],
        *[
            "EARLY",
            "ON_TIME",
            "LATE",
            "empty pane",
            "empty last pane",
            "fired by the clock",
        ],
    ]
    assert {
        name: counts[name] for name in wanted if counts[name] < len(cases) / 100
    } == {}


DOCTORINGS = {
    "key": lambda key: key + "x",
    "window": lambda window: [window[0], window[1] + 1],
    "values": lambda values: [*values, 0],
    "value": lambda value: value + 1,
    "timestamp": lambda timestamp: timestamp - 1,
    "timing": lambda timing: "EARLY" if timing == "LATE" else "LATE",
    "index": lambda index: index + 1,
    "nonspeculative_index": lambda index: index + 1,
    "first": lambda first: not first,
    "final": lambda final: not final,
}


@pytest.mark.parametrize("field", DOCTORINGS)
def test_a_doctored_field_fails(cases, tmp_path, field):
    case = copy.deepcopy(
        next(c for c in cases if any(field in pane for pane in panes_of(c)))
    )
    pane = panes_of(case)[-1]
    pane[field] = DOCTORINGS[field](pane[field])
    run = transcripts([case], tmp_path)
    assert run.returncode == 1
    assert "Unmatched output" in run.stdout


def test_a_pane_that_beam_did_not_emit_fails(cases, tmp_path):
    case = copy.deepcopy(next(filter(panes_of, cases)))
    next(step for step in case["transcript"] if step.get("expect"))["expect"].pop()
    run = transcripts([case], tmp_path)
    assert run.returncode == 1
    assert "Unexpected output" in run.stdout
