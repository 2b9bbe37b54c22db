//! Appends, continuation and offset tokens, commits and status.

use std::io::Write;

use tidemill_sandbox::snowflake::{Call, Invalidation};

use super::*;

const PIPE: &str = "t-streaming";
const STALE: &str = "STALE_CONTINUATION_TOKEN_SEQUENCER";

async fn rig() -> Rig {
    Rig::new("CREATE TABLE t (n INT)").await
}

fn row(n: u32) -> String {
    format!("{{\"n\":{n}}}\n")
}

/// Commits, and gives the table's rows in the order of their arrival.
fn stored(rig: &Rig) -> String {
    rig.snowflake().commit_now();
    rig.column("SELECT n FROM t")
}

async fn offset(rig: &Rig) -> Json {
    rig.status(PIPE).await["last_committed_offset_token"].clone()
}

#[tokio::test]
async fn a_body_must_be_ndjson_in_the_encoding_that_it_declares() {
    let rig = rig().await;
    let mut writer = rig.open(PIPE).await;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(row(1).as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let zstd = |text: String| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let large = format!("{{\"n\":2,\"pad\":\"{}\"}}\n", "x".repeat(4_000_000));
    let encoded = |writer: &Writer<'_>, encoding, body: Vec<u8>| {
        send(writer.request("1", body).header("content-encoding", encoding))
    };

    assert_eq!(send(writer.bare_request("1").json(&json!({"n": 0}))).await.status, 415);
    assert_eq!(send(writer.request("1", r#"{"n":0}"#)).await.status, 400);
    assert_eq!(send(writer.request("1", zstd(row(0)))).await.status, 400);
    assert_eq!(encoded(&writer, "zstd", gzip.clone()).await.status, 400);
    assert_eq!(encoded(&writer, "gzip", row(0).into()).await.status, 400);
    assert_eq!(encoded(&writer, "br", row(0).into()).await.status, 415);
    assert_eq!(send(writer.request("1", large.clone())).await.status, 413);

    writer.next = next_token(encoded(&writer, "gzip", gzip).await);
    writer.next = next_token(encoded(&writer, "zstd", zstd(large.clone())).await);
    rig.snowflake().configure(|settings| settings.max_raw_bytes = 1000);
    assert_eq!(encoded(&writer, "zstd", zstd(large)).await.status, 413);
    assert_eq!(stored(&rig), "1 2");
}

#[tokio::test]
async fn a_repeated_continuation_token_is_refused_ignored_or_inserted_twice() {
    for (fault, status, rows) in [
        (None, 400, "1 2"),
        (Some(Fault::IgnoreRepeat), 200, "1 2"),
        (Some(Fault::InsertRepeat), 200, "1 1 2"),
    ] {
        let rig = rig().await;
        fault.into_iter().for_each(|fault| rig.snowflake().inject(fault, When::Always));
        let mut writer = rig.open(PIPE).await;
        let first = writer.clone();
        writer.append("1", row(1)).await;
        assert_eq!(send(first.request("1", row(1))).await.status, status);
        writer.append("2", row(2)).await;
        send(first.request("1", row(1))).await.assert_refused(400, STALE);
        assert_eq!(stored(&rig), rows);
    }
}

#[tokio::test]
async fn opening_fences_the_earlier_writer_and_discards_what_it_left_uncommitted() {
    let rig = rig().await;
    let mut old = rig.open(PIPE).await;
    old.append("1", row(1)).await;
    rig.snowflake().commit_now();
    old.append("2", row(2)).await;
    let mut new = rig.open(PIPE).await;
    send(old.request("3", row(3))).await.assert_refused(400, STALE);
    rig.once(Fault::FencedConflict);
    assert_eq!(send(old.request("3", row(3))).await.status, 409);
    assert_eq!(offset(&rig).await, "1");
    new.append("4", row(4)).await;
    assert_eq!(stored(&rig), "1 4");
}

#[tokio::test]
async fn open_and_drop_can_guard_uncommitted_rows_and_change_the_offset_token() {
    let rig = rig().await;
    rig.open(PIPE).await.append("1", row(1)).await;
    let careful = json!({"fail_on_uncommitted_rows": true});
    for method in [Method::PUT, Method::DELETE] {
        rig.channel(method, PIPE, careful.clone())
            .await
            .assert_refused(409, "ERR_CHANNEL_HAS_UNCOMMITTED_DATA");
    }
    assert_eq!(stored(&rig), "1");
    let opened = async |body| {
        rig.channel(Method::PUT, PIPE, body).await.ok().json()["channel_status"]["last_committed_offset_token"].clone()
    };
    assert_eq!(opened(careful.clone()).await, "1");
    assert_eq!(opened(json!({"offset_token": "a b/c"})).await, "a b/c");
    rig.channel(Method::DELETE, PIPE, careful).await.ok();
    assert_eq!(opened(json!({})).await, Json::Null);
}

#[tokio::test]
async fn appends_commit_later_and_in_order_and_a_stall_holds_back_those_behind_it() {
    let mut rig = rig().await;
    let mut writer = rig.open(PIPE).await;
    writer.append("1", row(1)).await;
    rig.once(Fault::StallCommit(HOUR));
    writer.append("2", row(2)).await;
    writer.append("3", row(3)).await;
    writer.append("empty", "").await;
    assert_eq!((offset(&rig).await, rig.column("SELECT n FROM t")), (Json::Null, String::new()));
    for (token, rows) in [("1", "1"), ("3", "1 2 3")] {
        rig.sandbox.advance_clock(HOUR);
        rig.sign_in().await;
        rig.committed(PIPE, token).await;
        assert_eq!(rig.column("SELECT n FROM t"), rows);
    }
}

#[tokio::test]
async fn neither_an_offset_token_nor_a_request_id_removes_duplicates() {
    let rig = rig().await;
    let mut writer = rig.open(PIPE).await;
    for token in ["7", "7", "3"] {
        writer.append(token, row(1)).await;
    }
    assert_eq!((stored(&rig), offset(&rig).await), ("1 1 1".into(), json!("3")));
}

#[tokio::test]
async fn a_failed_append_may_or_may_not_have_been_applied() {
    let append = Call::Append;
    for (fault, status, rows) in [
        (Fault::Fail(append, 408), Some(408), ""),
        (Fault::Fail(append, 404), Some(404), ""),
        (Fault::Fail(append, 429), Some(429), ""),
        (Fault::FailWithHtml(append, 503), Some(503), ""),
        (Fault::ApplyThenFail(append, 500), Some(500), "1"),
        (Fault::Disconnect(append), None, ""),
        (Fault::LoseReply(append), None, "1"),
    ] {
        let rig = rig().await;
        let writer = rig.open(PIPE).await;
        rig.once(fault);
        let reply = try_send(writer.request("1", row(1))).await.ok();
        assert_eq!(
            (reply.as_ref().map(|reply| reply.status), &*stored(&rig)),
            (status, rows),
            "{fault:?}"
        );
        assert_eq!(
            reply.is_some_and(|reply| reply.text().starts_with("<html>")),
            status == Some(503)
        );
    }
}

#[tokio::test]
async fn a_call_can_hang_before_or_after_it_takes_effect() {
    for (fault, rows) in
        [(Fault::Hang(Call::Append), ""), (Fault::ApplyThenHang(Call::Append), "1")]
    {
        let rig = rig().await;
        rig.once(fault);
        let call = tokio::spawn(send(rig.open(PIPE).await.request("1", row(1))));
        while rig.snowflake().strikes(fault) == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(
            (&*stored(&rig), offset(&rig).await.is_null(), call.is_finished()),
            (rows, rows.is_empty(), false)
        );
        call.abort();
    }
}

#[tokio::test]
async fn a_channel_is_throttled_and_so_is_a_backlog() {
    let rig = rig().await;
    rig.snowflake().configure(|settings| settings.appends_per_second = 1);
    let mut writer = rig.open(PIPE).await;
    // On a loaded machine, some appends may be a second apart.
    let mut throttled = false;
    for _ in 0..100 {
        match send(writer.request("1", row(1))).await {
            Reply { status: 429, .. } => throttled = true,
            reply => writer.next = next_token(reply),
        }
    }
    assert!(throttled);
    rig.sandbox.advance_clock(Duration::from_secs(1));
    writer.append("2", row(2)).await;

    rig.snowflake().configure(|settings| {
        (settings.appends_per_second, settings.max_uncommitted_bytes) = (10, 1)
    });
    assert_eq!(send(writer.request("3", row(3))).await.status, 429);
    rig.snowflake().commit_now();
    writer.append("3", row(3)).await;
}

#[tokio::test]
async fn an_invalid_channel_shows_only_in_its_status() {
    let rig = rig().await;
    for (reason, code) in [
        (Invalidation::MustBeReopened, "ERR_CHANNEL_MUST_BE_REOPENED"),
        (Invalidation::RowSequenceGap, "ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP"),
        (Invalidation::InvalidRowSequencer, "ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER"),
        (Invalidation::InvalidClientSequencer, "ERR_CHANNEL_HAS_INVALID_CLIENT_SEQUENCER"),
    ] {
        let mut writer = rig.open(PIPE).await;
        assert_eq!(rig.status(PIPE).await["channel_status_code"], "SUCCESS");
        rig.once(Fault::Invalidate(reason));
        writer.append("1", row(1)).await;
        writer.append("2", row(2)).await;
        assert_eq!(
            (&*stored(&rig), &rig.status(PIPE).await["channel_status_code"]),
            ("", &json!(code))
        );
    }
}

#[tokio::test]
async fn after_a_failover_the_old_host_is_gone_and_offset_tokens_remain() {
    let mut rig = rig().await;
    rig.load(PIPE, &[r#"{"n":1}"#]).await;
    let mut writer = rig.open(PIPE).await;
    writer.append("2", row(2)).await;
    rig.once(Fault::Failover);
    assert_eq!(
        [send(writer.request("3", row(3))).await.status, rig.statuses(PIPE, &[]).await.status],
        [410, 410]
    );
    let old_host = rig.host.clone();
    rig.sign_in().await;
    assert_ne!(rig.host, old_host);
    assert_eq!((stored(&rig), offset(&rig).await), ("1".into(), json!("1")));
}

#[tokio::test]
async fn bulk_status_is_case_sensitive_and_has_other_spellings() {
    let rig = rig().await;
    let status = rig.load(PIPE, &[r#"{"n":1}"#]).await;
    let pick = |status: &Json, keys: [&str; 3]| {
        json!(keys.map(|key| status.get(key).cloned().unwrap_or("absent".into())))
    };
    assert_eq!(
        pick(&status, ["pipe_name", "rows_inserted", "rows_error_count"]),
        json!(["T-STREAMING", 1, 0])
    );
    assert_eq!(rig.statuses(PIPE, &["c", "OTHER"]).await.json(), json!({"channel_statuses": {}}));
    send(rig.ingest(Method::PUT, "", &format!("{PIPE}/channels/c"))).await.ok();
    assert_eq!(
        rig.statuses(PIPE, &["c"]).await.json()["channel_statuses"]["c"]["rows_inserted"],
        1
    );
    rig.open(PIPE).await;
    for fault in [Fault::OmitChannel, Fault::Active, Fault::RowsErrors, Fault::NullCounters] {
        rig.once(fault);
    }
    assert_eq!(rig.status(PIPE).await, Json::Null);
    let status = rig.status(PIPE).await;
    assert_eq!(
        pick(&status, ["channel_status_code", "rows_errors", "rows_error_count"]),
        json!(["ACTIVE", null, "absent"])
    );
}

#[tokio::test]
async fn a_channel_expires_with_its_offset_token() {
    let mut rig = rig().await;
    rig.load(PIPE, &[r#"{"n":1}"#]).await;
    for (days, token) in [(29, json!("1")), (1, Json::Null)] {
        rig.sandbox.advance_clock(HOUR * 24 * days);
        rig.sign_in().await;
        assert_eq!(offset(&rig).await, token);
    }
    rig.load(PIPE, &[r#"{"n":1}"#]).await;
    let writer = rig.open(PIPE).await;
    rig.once(Fault::ExpireChannel);
    assert_eq!(send(writer.request("2", row(2))).await.status, 404);
    rig.open(PIPE).await;
    assert_eq!(offset(&rig).await, Json::Null);
}

#[tokio::test]
async fn dropping_or_replacing_a_table_ends_its_channels() {
    for (keeps, token) in [(false, Json::Null), (true, json!("1"))] {
        let rig = rig().await;
        rig.snowflake().configure(|settings| settings.replacing_keeps_tokens = keeps);
        rig.load(PIPE, &[r#"{"n":1}"#]).await;
        rig.open(PIPE).await.append("2", row(2)).await;
        rig.query("CREATE OR REPLACE TABLE t (n INT)");
        assert_eq!(stored(&rig), "");
        let writer = rig.open(PIPE).await;
        assert_eq!(offset(&rig).await, token);
        rig.query("DROP TABLE t");
        assert_eq!(send(writer.request("3", row(3))).await.status, 404);
        rig.channel(Method::PUT, PIPE, json!({}))
            .await
            .assert_refused(404, "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED");
    }
}

#[tokio::test]
async fn a_folder_keeps_rows_and_offset_tokens() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::on(Sandbox::start_in(dir.path()).unwrap()).await;
    rig.query("CREATE TABLE t (n INT); CREATE ROLE kept");
    rig.load(PIPE, &[r#"{"n":1}"#]).await;
    drop(rig);
    let rig = Rig::on(Sandbox::start_in(dir.path()).unwrap()).await;
    assert_eq!((stored(&rig), offset(&rig).await), ("1".into(), json!("1")));
    assert_eq!(rig.query("SHOW ROLES LIKE 'kept'"), json!([{"name": "KEPT"}]));
}

#[tokio::test]
async fn many_rows_arrive_once_each() {
    let rig =
        Rig::new("CREATE TABLE t (kafkaMetadata VARIANT) ENABLE_SCHEMA_EVOLUTION = TRUE").await;
    rig.snowflake().configure(|settings| settings.commit_delay = Duration::ZERO);
    let mut writer = rig.open(PIPE).await;
    for batch in 0..10 {
        let line = |n| {
            format!(
                "{{\"n\":{n},\"name\":\"customer {n}\",\"total\":{n}.5,\"kafkaMetadata\":{{\"topic\":\"orders\",\"offset\":{n}}}}}\n"
            )
        };
        writer
            .append(
                &batch.to_string(),
                (batch * 5000..(batch + 1) * 5000).map(line).collect::<String>(),
            )
            .await;
    }
    rig.committed(PIPE, "9").await;
    let totals = rig.query("SELECT COUNT(*) AS n, COUNT(DISTINCT kafkaMetadata:offset::INT) AS offsets, SUM(t.n) AS total FROM t");
    assert_eq!(totals, json!([{"N": 50_000, "OFFSETS": 50_000, "TOTAL": 49_999 * 25_000}]));
}
