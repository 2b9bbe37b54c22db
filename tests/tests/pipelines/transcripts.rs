//! The `transcripts` program: what it accepts, and that it fails what is wrong.

use std::process::Command;

/// What the program prints for a file that holds `yaml`, and its exit status.
fn transcripts(yaml: &str) -> (String, i32) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_transcripts")).arg(file.path()).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap())
}

#[test]
fn right_cases_pass_however_loosely_they_are_written() {
    let (report, status) = transcripts(include_str!("transcripts/right.yaml"));
    let lines: Vec<_> = report.lines().collect();
    assert!(lines[0].starts_with("skipped python_only"), "{report}");
    assert_eq!((&lines[1..], status), (&["8 passed, 0 failed"][..], 0));
}

#[test]
fn corners_of_the_model_go_as_in_java() {
    let (report, _) = transcripts(include_str!("transcripts/java.yaml"));
    assert_eq!(report, "6 passed, 0 failed\n");
}

#[test]
fn each_wrong_case_fails_for_its_own_reason() {
    let cases = [
        ("expect: [{values: [1]}, {values: [12]}]", "step 3: Unmatched output"),
        ("expect: [{values: [1, 2], index:1}, {values: [12]}]", "Unmatched output"),
        ("expect: [{values: [1, 2]}, {values: [1, 2]}]", "Unmatched output"),
        ("expect: [{values: [1, 2]}]", "step 3: Unexpected output"),
        ("clock: 1", "step 3: Unexpected output"),
        ("state: {}", "at the end: Unexpected output"),
        ("panes: [{value: 1}, {value: 12}]", "Unmatched output"),
        ("select: {where: {window: [0, 9]}, records: [{value: 1}]}", "Unexpected output"),
        ("dropped_closed: 1", "dropped_closed is 0, not 1"),
        (
            "{input: [3]}, {panes: [{late: true}, {late: false}, {late: false}]}",
            "the order differs",
        ),
        ("pains: []", "Unknown action: pains"),
    ];
    let start = "window_fn: FixedWindows(10)\nallowed_lateness: 99\n\
                 transcript: [input: [1, 2, 12], watermark: 20,";
    let mut documents = cases.map(|(step, reason)| (format!("{start} {step}]"), reason)).to_vec();
    let others = [
        ("error: Unexpected output\ntranscript: []", "it passed, and should fail"),
        ("error: Unexpected\ntranscript: [expect: [{index: 0}]]", "it should fail with"),
        ("window_fn: FixedWindows(0)\ntranscript: []", "cannot be made"),
        ("trigger_fn: AfterWatermark(soon=Never)\ntranscript: []", "does not take soon"),
        ("dofn: {on_element: [set: a]}\ntranscript: []", "needs one of at"),
        ("transcript: [", "line 1"),
    ];
    documents.extend(others.map(|(yaml, reason)| (yaml.to_owned(), reason)));
    for (yaml, reason) in documents {
        let (report, status) = transcripts(&yaml);
        assert!(report.contains(reason), "{yaml}\n{report}");
        assert_eq!((report.lines().last(), status), (Some("0 passed, 1 failed"), 1));
    }
}
