# Corners of the model, with the panes that Beam 2.76's Java direct runner emitted for them.

name: timers_that_are_due_together_see_one_output_watermark
window_fn: FixedWindows(10)
trigger_fn: Repeatedly(AfterProcessingTime(5))
accumulation_mode: discarding
allowed_lateness: 100
transcript:
  - input: [1]
  - input: [11]
  - watermark: 30
  - clock: 6
  - expect:
      - {window: [0, 9], values: [1], timing: ON_TIME, index: 0}
      - {window: [10, 19], values: [11], timing: ON_TIME, index: 0}

---
name: a_composite_early_trigger_stays_ready
window_fn: FixedWindows(10)
trigger_fn: AfterWatermark(early=AfterAny(AfterCount(2), AfterProcessingTime(5)))
accumulation_mode: discarding
allowed_lateness: 0
transcript:
  - input: [1]
  - input: [2]
  - expect:
      - {window: [0, 9], values: [1, 2], timing: EARLY, index: 0}
  - input: [3]
  - expect:
      - {window: [0, 9], values: [3], timing: EARLY, index: 1}

---
name: a_composite_late_trigger_stays_ready
window_fn: FixedWindows(10)
trigger_fn: AfterWatermark(late=AfterAll(AfterCount(1), AfterCount(2)))
accumulation_mode: discarding
allowed_lateness: 100
transcript:
  - input: [1]
  - watermark: 10
  - expect:
      - {window: [0, 9], values: [1], timing: ON_TIME, index: 0}
  - input: [2]
  - input: [3]
  - expect:
      - {window: [0, 9], values: [2, 3], timing: LATE, index: 1}
  - input: [4]
  - expect:
      - {window: [0, 9], values: [4], timing: LATE, index: 2}

---
name: a_reopened_session_keeps_its_early_deadline
window_fn: Sessions(10)
trigger_fn: AfterWatermark(early=AfterProcessingTime(2), late=AfterCount(1))
accumulation_mode: discarding
allowed_lateness: 100
transcript:
  - input: [0]
  - watermark: 10
  - expect:
      - {window: [0, 9], values: [0], timing: ON_TIME, index: 0}
  - input: [0]
  - expect:
      - {window: [0, 9], values: [0], timing: LATE, index: 1}
  - clock: 3
  - input: [5]
  - expect:
      - {window: [0, 14], values: [5], timing: EARLY, index: 0}

---
name: a_met_deadline_is_forgotten_by_a_new_session
window_fn: Sessions(10)
trigger_fn: AfterEach(AfterProcessingTime(2), Repeatedly(AfterCount(1)))
accumulation_mode: discarding
allowed_lateness: 0
transcript:
  - input: [0]
  - clock: 3
  - expect:
      - {window: [0, 9], values: [0], timing: EARLY, index: 0}
  - input: [5]
  - clock: 3
  - expect:
      - {window: [0, 14], values: [5], timing: EARLY, index: 0}

---
name: a_session_that_does_not_grow_keeps_its_turn
window_fn: Sessions(10)
trigger_fn: AfterEach(AfterProcessingTime(2), Repeatedly(AfterCount(1)))
accumulation_mode: discarding
allowed_lateness: 0
transcript:
  - input: [0]
  - input: [5]
  - clock: 3
  - expect:
      - {window: [0, 14], values: [0, 5], timing: EARLY, index: 0}
  - input: [3]
  - expect:
      - {window: [0, 14], values: [3], timing: EARLY, index: 1}
