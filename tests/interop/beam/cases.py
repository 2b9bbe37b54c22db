"""Seeded random groupings that Beam's Java SDK accepts, and to which the model gives one answer.

These rules keep a runner's own choices out of that answer:

- Each input step has one element, so there is only one way to bundle it.
- A case has several keys only if no key can hold the output watermark behind the input, since
  Beam's direct runner has one output watermark for all keys and Tidemill has one for each.
- One move of the watermark passes both a window's end and its expiry only if the window has a timer
  at its end. Otherwise the direct runner raises its output watermark before it runs the expiry.
- Sessions that take late data accumulate, if a hold could show. In discarding mode the direct
  runner can lose a session's hold when a window that was merged into it expires.
"""

import dataclasses
import math
import random

# No window is longer than this, and no element is further from the watermark.
LONGEST_SPAN = 20
BEHAVIORS = ["FIRE_ALWAYS", "FIRE_IF_NON_EMPTY"]
COMBINERS = ["OUTPUT_AT_EOW", "OUTPUT_AT_EOW", "OUTPUT_AT_EARLIEST", "OUTPUT_AT_LATEST"]


@dataclasses.dataclass
class Call:
    """A window function or a trigger. Its text is what `transcripts` reads."""

    name: str
    args: tuple = ()
    phases: dict = dataclasses.field(default_factory=dict)

    def __str__(self):
        named = [f"{phase}={trigger}" for phase, trigger in self.phases.items()]
        return f"{self.name}({', '.join([*map(str, self.args), *named])})"

    def names(self):
        """Its own name and those of all the triggers in it."""
        inner = [*self.args, *self.phases.values()]
        return {self.name}.union(*(x.names() for x in inner if isinstance(x, Call)))


def random_case(seed):
    """A case in the format of `transcripts`, with nothing expected yet."""
    rng = random.Random(seed)
    windows = random_windows(rng)
    lateness = rng.choice([0, rng.randint(1, 9), rng.randint(10, 40), 1000])
    trigger = random_trigger(rng, depth=3)
    while not java_accepts(windows, trigger, lateness):
        trigger = random_trigger(rng, depth=3)
    combiner = rng.choice(COMBINERS)
    # A hold at a window's end is released there, by the trigger or by the window's expiry.
    fires_on_time = lateness == 0 or trigger.name in ("Default", "AfterWatermark")
    holds_can_show = not (combiner == "OUTPUT_AT_EOW" and fires_on_time)
    keys = "a" if holds_can_show else "abc"
    mode = rng.choice(["accumulating", "discarding"])
    if windows.name == "Sessions" and lateness > 0 and holds_can_show:
        mode = "accumulating"
    longest_move = (
        math.inf if fires_on_time or windows.name == "GlobalWindows" else lateness
    )
    return {
        "name": f"seed_{seed}",
        "window_fn": windows,
        "trigger_fn": trigger,
        "allowed_lateness": lateness,
        "timestamp_combiner": combiner,
        "accumulation_mode": mode,
        "on_time_behavior": rng.choice(BEHAVIORS),
        "closing_behavior": rng.choice(BEHAVIORS),
        **rng.choice([{}, {"combine": "sum"}]),
        "transcript": random_steps(rng, keys[: rng.randint(2, 3)], longest_move),
    }


def random_windows(rng):
    # Java fails on an element in a gap between sliding windows, so there are none.
    period, size = sorted([rng.randint(3, 12), rng.randint(3, LONGEST_SPAN)])
    choices = [
        Call("GlobalWindows"),
        Call("FixedWindows", (size, rng.choice([0, rng.randrange(size)]))),
        Call("SlidingWindows", (size, period, rng.choice([0, rng.randrange(period)]))),
        Call("Sessions", (rng.randint(2, 12),)),
    ]
    return rng.choices(choices, weights=[1, 3, 3, 4])[0]


def random_once_trigger(rng, depth):
    """What Java calls a `OnceTrigger`."""
    if depth > 0 and rng.random() < 0.35:
        children = [
            random_once_trigger(rng, depth - 1) for _ in range(rng.randint(2, 3))
        ]
        return Call(rng.choice(["AfterAny", "AfterAll"]), tuple(children))
    delay, period = rng.randint(0, 8), rng.randint(2, 9)
    choices = [
        Call("AfterCount", (rng.randint(1, 4),)),
        Call("AfterProcessingTime", (delay,)),
        Call("AfterProcessingTime", (delay, period, rng.randrange(period))),
        Call("AfterWatermark"),
        Call("Never"),
    ]
    return rng.choices(choices, weights=[8, 4, 2, 4, 1])[0]


def random_trigger(rng, depth):
    kinds = [
        "Default",
        "once",
        "AfterWatermark",
        "Repeatedly",
        "AfterEach",
        "OrFinally",
    ]
    match rng.choices(kinds, weights=[1, 4, 3, 4, 2, 2])[0] if depth else "once":
        case "Default":
            return Call("Default")
        case "once":
            return random_once_trigger(rng, min(depth, 2))
        case "AfterWatermark":
            phases = rng.choice(
                [["early"], ["late"], ["early", "late"], ["early", "late"]]
            )
            return Call(
                "AfterWatermark", (), {p: random_once_trigger(rng, 1) for p in phases}
            )
        case "Repeatedly":
            return Call("Repeatedly", (random_trigger(rng, depth - 1),))
        case "AfterEach":
            children = [
                random_trigger(rng, depth - 1) for _ in range(rng.randint(2, 3))
            ]
            return Call("AfterEach", tuple(children))
        case "OrFinally":
            return Call(
                "OrFinally",
                (random_trigger(rng, depth - 1), random_once_trigger(rng, 1)),
            )


def may_finish(trigger):
    match trigger.name:
        case "Default" | "Repeatedly":
            return False
        case "AfterEach":
            return all(map(may_finish, trigger.args))
        case _:
            return "late" not in trigger.phases


def java_accepts(windows, trigger, lateness):
    """The checks of Java's `GroupByKey` on an unbounded input."""
    if windows.name == "GlobalWindows" and trigger.name == "Default":
        return False
    ends_with_window = trigger.name == "AfterWatermark" and lateness == 0
    return ends_with_window or trigger.name == "Never" or not may_finish(trigger)


def random_steps(rng, keys, longest_move):
    """Elements on both sides of a rising watermark. Each value is another power of two, so that
    a sum says which elements are in it. Event times are not negative and the clock starts past
    every offset, because Java rounds earlier times wrongly."""
    steps, watermark = [{"clock": LONGEST_SPAN}], 0
    for number in range(rng.randint(15, 35)):
        match rng.choices(["input", "watermark", "clock"], weights=[6, 2, 2])[0]:
            case "input":
                time = max(0, watermark + rng.randint(-LONGEST_SPAN, LONGEST_SPAN))
                element = {"key": rng.choice(keys), "value": 1 << number, "ts": time}
                steps.append({"input": [element]})
            case "watermark":
                watermark += rng.randint(1, min(rng.choice([4, 12, 30]), longest_move))
                steps.append({"watermark": watermark})
            case "clock":
                steps.append({"clock": rng.randint(1, 8)})
    if longest_move < math.inf:
        past_every_end = watermark + 2 * LONGEST_SPAN
        while watermark < past_every_end:
            watermark += longest_move
            steps.append({"watermark": watermark})
    return [*steps, {"watermark": "end"}]
