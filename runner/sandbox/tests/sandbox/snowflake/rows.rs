//! Name matching, conversions, rejected rows and schema evolution.

use super::*;

const PIPE: &str = "t-streaming";

#[tokio::test]
async fn keys_match_columns_exactly_or_else_without_regard_to_case() {
    let rig = Rig::new(r#"CREATE TABLE t (id INT NOT NULL, "tag" STRING, "Tag" STRING, note STRING DEFAULT 'it''s \\' NOT NULL)"#).await;
    let status = rig
        .load(
            PIPE,
            &[
                r#"{"id":1,"tag":"a","ignored":0}"#,
                r#"{"ID":2,"Id":9,"TAG":"b","note":"c"}"#,
                r#"{"tag":"c"}"#,
                r#"{"id":null}"#,
            ],
        )
        .await;
    assert_eq!(
        rig.query("SELECT * FROM t"),
        json!([{"ID": 1, "tag": "a", "Tag": null, "NOTE": "it's \\"}, {"ID": 2, "tag": "b", "Tag": "b", "NOTE": "c"}])
    );
    assert_eq!(status["rows_error_count"], 2);
}

#[tokio::test]
async fn a_pipe_must_exist_or_be_the_default_pipe_of_a_table() {
    let rig = Rig::new(r#"CREATE TABLE "lower" (a INT)"#).await;
    let open = |pipe| rig.channel(Method::PUT, pipe, json!({}));
    open("lower-STREAMING").await.assert_refused(404, "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED");
    open("custom").await.assert_refused(404, "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED");
    assert_eq!(rig.query("SHOW PIPES"), json!([]));
    open("%22lower-STREAMING%22").await.ok();
    assert_eq!(rig.query("SHOW PIPES")[0]["name"], "lower-STREAMING");
}

#[tokio::test]
async fn values_are_converted_or_their_rows_rejected() {
    let big = "99999999999999999999999999999999999999";
    let cases: &[(&str, &[&str], &str, &[&str])] = &[
        (
            "NUMBER",
            &[big, r#""-12""#, "1.5", "-2.5", "1e3", "1e-999999"],
            &format!("{big} -12 2 -3 1000 0"),
            &["1e38", r#""x""#, "true", "{}", "1e999999999"],
        ),
        (
            "NUMBER(5,2)",
            &["0.1", r#""999.994""#, "-0.005", "null"],
            "0.10 999.99 -0.01 null",
            &["999.995", "1000"],
        ),
        (
            "FLOAT",
            &["100.00", r#""NaN""#, r#""-Infinity""#, r#""1e300""#],
            r#"100.0 "NaN" "-inf" 1e300"#,
            &[r#""""#, "[]"],
        ),
        (
            "BOOLEAN",
            &["true", r#""no""#, r#""TRUE""#],
            "true false true",
            &["0", "1", r#""maybe""#],
        ),
        (
            "VARCHAR(7)",
            &[r#""éééééé\n""#, "1.50", r#"{"a":1}"#, "false"],
            r#""éééééé\n" "1.50" "{\"a\":1}" "false""#,
            &[r#""12345678""#],
        ),
        ("BINARY", &[r#""/wA=""#, r#""cafe""#], r#""FF00" "71A7DE""#, &[r#""?""#, "1"]),
        (
            "DATE",
            &[r#""2024-02-29""#, r#""1969-12-31T23:00:00""#],
            r#""2024-02-29" "1969-12-31""#,
            &[r#""2023-02-29""#],
        ),
        ("TIME", &[r#""01:02:03.123456789""#], r#""01:02:03.123456789""#, &[r#""01:02:03+01:00""#]),
        (
            "TIMESTAMP_NTZ(3)",
            &[r#""2024-01-01 10:00:00.1239""#, "1700000000000"],
            r#""2024-01-01T10:00:00.123" "2023-11-14T22:13:20""#,
            &[r#""noon""#],
        ),
        (
            "TIMESTAMP_LTZ",
            &[r#""2024-01-01T10:00:00+02:00""#],
            r#""2024-01-01T08:00:00Z""#,
            &[r#""2024-01-01T10:00:00+2""#],
        ),
        (
            "TIMESTAMP_TZ",
            &[r#""9999-01-01T10:00:00-0330""#],
            r#""9999-01-01T10:00:00-03:30""#,
            &["true"],
        ),
        (
            "VARIANT",
            &[r#"{"a":0.10000000000000000001}"#, r#""{}""#],
            r#"{"a":0.10000000000000000001} "{}""#,
            &["NaN", "{'a':1}"],
        ),
        ("OBJECT", &[r#"{"a":[1]}"#], r#"{"a":[1]}"#, &["[]", r#""{}""#]),
        ("ARRAY", &["[1,null]", r#""a""#], r#"[1,null] ["a"]"#, &[]),
    ];
    for (ty, good, expected, bad) in cases {
        let rig = Rig::new(&format!("CREATE TABLE t (a {ty})")).await;
        let lines: Vec<_> =
            bad.iter().chain(*good).map(|value| format!(r#"{{"a": {value} }}"#)).collect();
        let status = rig.load(PIPE, &lines.iter().map(String::as_str).collect::<Vec<_>>()).await;
        assert_eq!(
            (&*rig.column("SELECT a FROM t"), &status["rows_error_count"]),
            (*expected, &json!(bad.len())),
            "{ty}"
        );
    }
}

#[tokio::test]
async fn json_null_in_a_variant_is_not_sql_null() {
    let rig = Rig::new("CREATE TABLE t (a VARIANT)").await;
    rig.load(PIPE, &[r#"{"a":null}"#, "{}"]).await;
    assert_eq!(rig.column("SELECT a IS NULL FROM t"), "false true");
}

#[tokio::test]
async fn a_bad_row_is_counted_and_is_kept_only_with_error_logging() {
    let rig = Rig::new("CREATE TABLE t (a INT)").await;
    let status = rig.load(PIPE, &[r#"{"a":"lost"}"#]).await;
    assert_eq!(
        (&status["last_committed_offset_token"], &status["last_error_offset_upper_bound"]),
        (&json!("1"), &json!("1"))
    );
    assert!(status["last_error_message"].as_str().unwrap().contains("lost"));
    assert!(rig.snowflake().query("SELECT * FROM ERROR_TABLE(t)").is_err());

    rig.query("ALTER TABLE t SET ERROR_LOGGING = TRUE");
    rig.snowflake().configure(|settings| settings.max_error_data_bytes = 12);
    rig.open(PIPE)
        .await
        .append("2", &b"{\"a\":1}\n{\"a\": \"x\"}\n{\"a\":\n\xff\n[1,2,3,4,5,6,7]\n"[..])
        .await;
    rig.snowflake().commit_now();
    let status = rig.status(PIPE).await;
    assert_eq!(
        ["rows_inserted", "rows_parsed", "rows_error_count"].map(|key| status[key].as_u64()),
        [1, 6, 5].map(Some)
    );
    let errors = |value| {
        rig.column(&format!("SELECT {value} FROM ERROR_TABLE(sandbox.public.t) WHERE error_metadata:service = 'snowpipe_streaming'"))
    };
    assert_eq!(errors(r#"error_data:"$1""#), r#""{\"a\": \"x\"}" "{\"a\":" "/w==" "[1,2,3,4,5,6""#);
    assert_eq!(
        errors("error_metadata:details.error_data_content_type"),
        r#""json" "json-invalid" "binary-base64" "json""#
    );
    assert_eq!(
        errors("error_metadata:details:error_data_truncated::BOOLEAN"),
        "false false false true"
    );
    let first = &rig.query("SELECT * FROM ERROR_TABLE(t) LIMIT 1")[0];
    assert_eq!(
        (&first["ERROR_CODE"], &first["ERROR_METADATA"]["error_source"]),
        (&json!(100_071), &json!("A"))
    );
    let details =
        ["pipe_name", "channel_name", "offset_token_lower_bound", "offset_token_upper_bound"];
    assert_eq!(
        details.map(|key| first["ERROR_METADATA"]["details"][key].as_str()),
        ["T-STREAMING", "C", "2 start", "2"].map(Some)
    );
    rig.query("TRUNCATE TABLE ERROR_TABLE(t)");
    assert_eq!(errors("timestamp"), "");
}

#[tokio::test]
async fn a_table_evolves_and_never_retypes() {
    let rig = Rig::new("CREATE TABLE t (kafkaMetadata VARIANT, id INT NOT NULL) ENABLE_SCHEMA_EVOLUTION = TRUE ERROR_LOGGING = TRUE").await;
    rig.load(
        PIPE,
        &[
            r#"{"id":1,"myText":"a","n":1,"x":1,"ok":null,"o":{},"l":[1],"none":null}"#,
            r#"{"x":1.5,"ok":true,"MYTEXT":"b"}"#,
        ],
    )
    .await;
    let evolved = "KAFKAMETADATA VARIANT, ID NUMBER(38,0), MYTEXT VARCHAR(16777216), N NUMBER(38,0), X FLOAT, OK BOOLEAN, O VARIANT, L VARIANT, NONE VARCHAR(16777216)";
    assert_eq!((&*rig.describe("t"), &*rig.column("SELECT x FROM t")), (evolved, "1.0 1.5"));
    rig.snowflake().configure(|settings| settings.lists_become_arrays = true);
    let status = rig.load(PIPE, &[r#"{"n":"text"}"#, r#"{"n":2.5,"more":[]}"#]).await;
    assert_eq!(
        (&*rig.column("SELECT n FROM t"), &status["rows_error_count"]),
        ("1 null 3", &json!(1))
    );
    assert_eq!(rig.describe("t"), format!("{evolved}, MORE ARRAY"));
}

#[tokio::test]
async fn an_unusable_name_or_too_many_columns_invalidate_the_channel() {
    let rig = Rig::new("CREATE TABLE t (a INT) ENABLE_SCHEMA_EVOLUTION = TRUE").await;
    let wide =
        |count| Json::Object((0..count).map(|n| (format!("k{n}"), json!(n))).collect()).to_string();
    for line in [r#"{"":1}"#.into(), json!({"k".repeat(256): 1}).to_string(), wide(101)] {
        let status = rig.load(PIPE, &[r#"{"a":1,"b":1}"#, &line]).await;
        assert_eq!(
            (&status["channel_status_code"], &status["last_committed_offset_token"]),
            (&json!("ERR_CHANNEL_MUST_BE_REOPENED"), &Json::Null)
        );
        assert_eq!((&*rig.describe("t"), &*rig.column("SELECT a FROM t")), ("A NUMBER(38,0)", ""));
    }
    assert_eq!(rig.load(PIPE, &[&wide(100)]).await["rows_inserted"], 1);
}

#[tokio::test]
async fn an_iceberg_table_gains_no_lists_and_objects_only_in_version_3() {
    for (version, object, rejected) in [(2, "", 2), (3, ", O VARIANT", 1)] {
        let rig = Rig::new(&format!("CREATE ICEBERG TABLE t (a LONG) ICEBERG_VERSION = {version} ENABLE_SCHEMA_EVOLUTION = TRUE")).await;
        let status = rig.load(PIPE, &[r#"{"price":0.99}"#, r#"{"o":{}}"#, r#"{"l":[]}"#]).await;
        assert_eq!(rig.describe("t"), format!("A NUMBER(19,0), PRICE NUMBER(38,2){object}"));
        assert_eq!(status["rows_error_count"], rejected);
    }
}
