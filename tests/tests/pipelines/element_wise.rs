//! Steps that take one element at a time, and the fate of each element.

use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, at};

#[test]
fn an_unreadable_event_time_is_a_dead_letter_and_leaves_the_watermark_alone() {
    let test = TestPipeline::new().restoring();
    let times = test.stream::<String>("Times");
    let counts = times
        .try_event_time("Time", |text| text.parse::<Timestamp>(), max_delay(millis(0)))
        .window(Fixed::of(millis(10)))
        .map("Key", |_| ('k', ()))
        .combine_per_key("Count", Count);
    let counts = test.watch(&counts);

    times.add_values(["3ms", "noon", "4ms"].map(String::from)).add_values([String::new()]);
    counts.assert_empty();
    times.add_values(["12ms".to_owned()]);
    counts.in_window(at(0), at(10)).assert_values([('k', 2)]);
    let letters = test.dead_letters();
    assert_eq!(
        letters.iter().map(|l| &l.value[..]).collect::<Vec<_>>(),
        [&b"\"noon\""[..], b"\"\""]
    );
    assert_eq!(test.finish().step("Time").map(|c| (c.consumed, c.dead_letters)), Some((3, 2)));
}
