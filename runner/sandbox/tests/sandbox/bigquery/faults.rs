//! Injected faults: what the caller sees, and what was stored.

use tidemill_sandbox::When;
use tidemill_sandbox::bigquery::{Call, Fault};

use super::*;

const UNAVAILABLE: (Code, Option<Storage>) = (Code::Unavailable, None);
const DENIED: (Code, Option<Storage>) = (Code::PermissionDenied, None);
const MINUTE: Duration = Duration::from_secs(60);

impl Fixture {
    fn once(&self, fault: Fault) {
        self.bigquery.inject(fault, When::Next(1));
    }

    async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let wait = async {
            while !holds(self) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(MINUTE, wait).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_fails_before_its_effect_or_loses_its_reply_after() {
    let f = Fixture::new();
    for call in [Call::CreateWriteStream, Call::AppendRows, Call::FlushRows] {
        f.once(Fault::Fail(call, Code::Unavailable));
        f.once(Fault::LoseReply(call));
    }
    for created in [0, 1] {
        assert_eq!(refusal(f.create(Kind::Buffered).await), UNAVAILABLE);
        assert_eq!(f.bigquery.streams_created(), created);
    }
    let stream = f.create(Kind::Buffered).await.unwrap();
    for id in [1, 2] {
        assert_eq!(
            refusal(f.connect_ids(&stream).await.try_append(Some(0), ids([id])).await),
            UNAVAILABLE
        );
    }
    let resent = f.connect_ids(&stream).await.append(Some(0), ids([3])).await;
    assert_eq!(resent, Err((Code::AlreadyExists, Some(Storage::OffsetAlreadyExists))));
    for stored in [vec![], vec![2]] {
        assert_eq!(refusal(f.flush(&stream, 0).await), UNAVAILABLE);
        assert_eq!(f.stored(), stored);
    }
    f.once(Fault::RepeatedFlushSucceeds);
    assert_eq!(f.flush(&stream, 0).await.unwrap(), 0);
    assert_eq!(f.stored(), [2]);
}

#[tokio::test]
async fn every_retryable_code_comes_in_band_and_as_the_final_status() {
    let f = Fixture::new();
    let codes = [
        Code::Unavailable,
        Code::Aborted,
        Code::Internal,
        Code::Cancelled,
        Code::DeadlineExceeded,
        Code::Unknown,
        Code::ResourceExhausted,
    ];
    for code in codes {
        let mut connection = f.connect_ids(DEFAULT).await;
        f.once(Fault::FailInBand(code));
        assert_eq!(connection.append(None, ids([1])).await, Err((code, None)));
        f.once(Fault::Fail(Call::AppendRows, code));
        assert_eq!(refusal(connection.try_append(None, ids([1])).await), (code, None));
    }
    let mut connection = f.connect_ids(DEFAULT).await;
    f.once(Fault::KmsError);
    assert_eq!(
        connection.append(None, ids([1])).await.unwrap_err().1,
        Some(Storage::KmsServiceError)
    );
    f.once(Fault::ApplyThenFailInBand(Code::Internal));
    assert_eq!(connection.append(None, ids([2])).await, Err((Code::Internal, None)));
    f.once(Fault::ExpiredToken);
    assert_eq!(refusal(connection.try_append(None, ids([1])).await), (Code::Unauthenticated, None));
    assert_eq!(f.stored(), [2]);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let f = Fixture::new();
    let mut connection = f.connect_ids(DEFAULT).await;
    connection.append(None, ids([1])).await.unwrap();
    f.sandbox.advance_clock(11 * MINUTE);
    assert_eq!(refusal(connection.reply().await), (Code::Aborted, None));
}

#[tokio::test]
async fn a_reply_may_never_come() {
    let f = Fixture::new();
    for (id, fault) in
        [(1, Fault::Hang(Call::AppendRows)), (2, Fault::ApplyThenHang(Call::AppendRows))]
    {
        f.once(fault);
        let mut connection = f.connect_ids(DEFAULT).await;
        connection.send(None, ids([id])).await;
        f.until(|f| f.bigquery.strikes(fault) == 1).await;
        assert!(tokio::time::timeout(Duration::from_millis(50), connection.reply()).await.is_err());
    }
    assert_eq!(f.stored(), [2]);
}

#[tokio::test]
async fn a_dead_connections_append_may_land_late() {
    let f = Fixture::new();
    let (stream, mut dead) = f.open(Kind::Committed).await;
    f.once(Fault::LateAppend(5 * MINUTE));
    assert_eq!(refusal(dead.try_append(Some(1), ids([2])).await), UNAVAILABLE);
    let mut live = f.connect_ids(&stream).await;
    live.append(Some(0), ids([1])).await.unwrap();
    assert_eq!(f.stored(), [1]);
    f.sandbox.advance_clock(5 * MINUTE);
    f.until(|f| f.stored() == [1, 2]).await;
    assert_eq!(live.append(Some(1), ids([3])).await.unwrap_err().0, Code::AlreadyExists);
}

#[tokio::test]
async fn a_missing_table_is_denied_on_grpc_and_not_found_on_rest() {
    let f = Fixture::empty();
    assert_eq!(refusal(f.create(Kind::Buffered).await), DENIED);
    assert_eq!(refusal(f.connect_ids(DEFAULT).await.try_append(None, ids([1])).await), DENIED);
    assert_eq!(verdict(f.rest("GET datasets/d/tables/t", json!({})).await), "404 notFound");
    f.once(Fault::MissingTableNotFound);
    assert_eq!(
        refusal(f.create(Kind::Buffered).await),
        (Code::NotFound, Some(Storage::TableNotFound))
    );
}

#[tokio::test]
async fn a_new_table_may_be_denied_for_a_while_even_after_an_append() {
    let f = Fixture::new();
    let (stream, mut connection) = f.open(Kind::Buffered).await;
    for call in [Call::CreateWriteStream, Call::FlushRows] {
        f.bigquery.inject(Fault::NewTableDenied(call, 5 * MINUTE), When::Always);
    }
    connection.append(Some(0), ids([1])).await.unwrap();
    assert_eq!(refusal(f.create(Kind::Buffered).await), DENIED);
    assert_eq!(refusal(f.flush(&stream, 0).await), DENIED);
    f.sandbox.advance_clock(5 * MINUTE);
    f.flush(&stream, 0).await.unwrap();
    assert_eq!(f.stored(), [1]);
}

#[tokio::test]
async fn a_new_column_reaches_the_write_api_late() {
    const EXTRA: (Code, Option<Storage>) =
        (Code::InvalidArgument, Some(Storage::SchemaMismatchExtraFields));
    let f = Fixture::new();
    let wider = || message(&[("id", Proto::Int64), ("note", Proto::String)]);
    let row = || vec![[varint(1, 9), delimited(2, "new")].concat().into()];
    f.once(Fault::RefusalEndsCall);
    assert_eq!(refusal(f.connect(DEFAULT, wider()).await.try_append(None, row()).await), EXTRA);

    let (stream, mut old) = f.open(Kind::Buffered).await;
    f.bigquery.inject(Fault::SchemaLag(5 * MINUTE), When::Always);
    f.sql("ALTER TABLE d.t ADD COLUMN note STRING");
    assert_eq!(f.connect(DEFAULT, wider()).await.append(None, row()).await, Err(EXTRA));
    assert_eq!(old.try_append(Some(0), ids([1])).await.unwrap().updated_schema, None);

    f.sandbox.advance_clock(5 * MINUTE);
    let schema = old.try_append(Some(1), ids([2])).await.unwrap().updated_schema.unwrap();
    let columns = Vec::from_iter(
        schema
            .fields
            .iter()
            .map(|field| format!("{} {:?} {:?}", field.name, field.r#type(), field.mode())),
    );
    assert_eq!(columns, ["id Int64 Required", "note String Nullable"]);
    assert_eq!(f.connect(&stream, wider()).await.append(Some(2), row()).await, Ok(Some(2)));
    f.flush(&stream, 2).await.unwrap();
    let rows = f.sql("SELECT * FROM d.t WHERE id > 1 ORDER BY id");
    assert_eq!(rows, [json!({"id": 2, "note": null}), json!({"id": 9, "note": "new"})]);
}

#[tokio::test]
async fn row_errors_may_be_incomplete() {
    let f = Fixture::new();
    let mut connection = f.connect_ids(DEFAULT).await;
    f.once(Fault::PartialRowErrors);
    for listed in [vec![0], vec![0, 2]] {
        let rows = vec![Bytes::new(), varint(1, 1).into(), Bytes::new()];
        let reply = connection.try_append(None, rows).await.unwrap();
        assert_eq!(Vec::from_iter(reply.row_errors.iter().map(|error| error.index)), listed);
    }
    assert!(f.stored().is_empty());
}

#[tokio::test]
async fn rest_fails_before_or_after_a_change() {
    let f = Fixture::new();
    let faults = [
        (Fault::ExpiredToken, "401 authError"),
        (Fault::RestUnavailable, "503 backendError"),
        (Fault::RestRateLimited, "403 rateLimitExceeded"),
        (Fault::RestLoseReply, "503 backendError"),
    ];
    for (fault, expected) in faults {
        f.once(fault);
        assert_eq!(verdict(f.rest("DELETE datasets/d/tables/t", json!({})).await), expected);
        assert_eq!(f.bigquery.table("d.t").is_err(), fault == Fault::RestLoseReply);
    }
}

#[tokio::test]
async fn an_incomplete_job_is_polled() {
    let f = Fixture::empty();
    f.bigquery.inject(Fault::JobIncomplete, When::Always);
    let (_, started) =
        f.rest("POST queries", json!({"query": "SELECT 7", "useLegacySql": false})).await;
    assert_eq!((&started["jobComplete"], started.get("rows")), (&json!(false), None));
    f.bigquery.clear_faults();
    let poll = format!("GET queries/{}", started["jobReference"]["jobId"].as_str().unwrap());
    assert_eq!(f.rest(&poll, json!({})).await.1["rows"], json!([{"f": [{"v": "7"}]}]));
}
