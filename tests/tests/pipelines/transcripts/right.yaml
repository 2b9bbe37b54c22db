# Cases for the test of the harness itself. Between them they use the whole of both formats.
---
name: loose   # Names may repeat.
window_fn: SlidingWindows(period=5, size=10)
trigger_fn: DefaultTrigger()
remark: unknown fields are ignored
transcript:
  - input:[-7, -3]
  - watermark: 0
  - expect:
      - {late: false}   # This fits either pane, and must leave the first for the next line.
      - {window:[-15, -6], values:[-7], index:0, final: True}
  - watermark: -20
  - expect:
  - watermark: 0
  - state: {present: [[-5, 4]]}
  - input: [4]
---
name: loose
trigger_fn: Repeatedly(AfterAll(AfterCount(2), AfterProcessingTime(delay=5)))
accumulation_mode: DISCARDING
timestamp_combiner: OUTPUT_AT_LATEST
transcript:
  - input: [8, 6]
  - clock: 5
  - clock: 1
  - expect: [{values: [6, 8], timestamp: 8, early: true, nonspeculative_index: -1}]
---
name: python_only
timestamp_combiner: OUTPUT_AT_EARLIEST_TRANSFORMED
transcript: []
---
name: wrong_on_purpose
error: Unmatched output
transcript:
  - input: [1]
  - expect: [{values: [1]}]
---
name: refused_on_purpose
error: AfterCount(0) cannot be made
trigger_fn: AfterCount(0)
transcript: []
---
name: keys_of_any_kind
window_fn: Sessions(gap_size=5)
trigger_fn: AfterWatermark(late=AfterCount(1))
allowed_lateness: 50
closing_behavior: FIRE_ALWAYS
combine: sum
transcript:
  - input: [{key: 7, value: 1, ts: 0}, {key: y, value: 2, ts: 0}, {key: 7, value: 4, ts: 3}]
  - watermark: 10
  - panes: [{key: y, value: 2, timing: ON_TIME}, {key: 7, value: 5, window: [0, 7], first: true}]
  - watermark: end
  - clock: 10
  - watermark: end
  - select: {where: {final: true}, records: [{key: 7, value: 5, timestamp: 7}, {key: y}]}
---
name: a_finished_trigger_closes_its_window
window_fn: FixedWindows(10, offset=-3)
trigger_fn: OrFinally(AfterEach(AfterCount(1), Never()), until=AfterAny(AfterCount(3), Never))
on_time_behavior: FIRE_IF_NON_EMPTY
transcript:
  - input: [1]
  - input: []
  - input: [2, 3]
  - input: [4, 5]
  - dropped_closed: 2
  - panes: [{window: [-3, 6], values: [1], final: false}, {values: [1, 2, 3], final: true}]
  - panes: []
---
name: the_global_window_fires_at_the_end
transcript:
  - input: [1, 2]
  - watermark: end
  - select: {records: [{value: 2}, {value: 1}]}
---
name: timers_fire_in_order_of_time
window_fn: FixedWindows(10)
dofn:
  on_element:
    - {set: 1, at: 8}
    - {set: soon, after_element: 2}
    - {set: never, after_watermark: 7}
    - {emit: $value}
  on_timer:
    1: [{add: 5}, {emit: $counter}]
    soon: [{clear: never}, {emit: -1}]
    never: [{emit: 99}]
  on_expiry: [{add: 1}, {emit: $counter}]
transcript:
  - watermark: 0
  - input: [{value: 40, ts: 3}]
  - watermark: 11
  - panes:
      - {value: 40, timestamp: 3}
      - {value: -1, timestamp: 5}
      - {value: 5, timestamp: 8}
      - {value: 6, timestamp: 9}
---
