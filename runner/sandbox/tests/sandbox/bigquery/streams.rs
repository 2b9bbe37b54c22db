//! Connections, offsets, and the four kinds of stream.

use super::*;

const INVALID: (Code, Option<Storage>) = (Code::InvalidArgument, None);
const EXISTS: (Code, Option<Storage>) = (Code::AlreadyExists, Some(Storage::OffsetAlreadyExists));
const PAST_END: (Code, Option<Storage>) = (Code::OutOfRange, Some(Storage::OffsetOutOfRange));
const FINALIZED: (Code, Option<Storage>) = (Code::InvalidArgument, Some(Storage::StreamFinalized));
const WRONG_KIND: (Code, Option<Storage>) =
    (Code::InvalidArgument, Some(Storage::InvalidStreamType));
const GONE: (Code, Option<Storage>) = (Code::NotFound, Some(Storage::StreamNotFound));

#[tokio::test]
async fn the_routing_header_must_name_the_stream() {
    let f = Fixture::new();
    let unrouted = f.client().append_rows(tokio_stream::empty()).await.unwrap_err();
    assert!(unrouted.message().contains("x-goog-request-params"), "{unrouted}");

    let (_, mut connection) = f.open(Kind::Committed).await;
    let request = v1::AppendRowsRequest {
        write_stream: DEFAULT.into(),
        ..connection.request(None, ids([1]))
    };
    assert_eq!(refusal(connection.exchange(request).await), INVALID);
    assert!(f.stored().is_empty());
}

#[tokio::test]
async fn a_required_token_is_checked() {
    let f = Fixture::new();
    f.sandbox.require_token(Some("secret"));
    assert_eq!(f.create(Kind::Buffered).await.unwrap_err().code(), Code::Unauthenticated);
    let mut request = Request::new(v1::GetWriteStreamRequest { name: DEFAULT.into(), view: 0 });
    request.metadata_mut().insert("authorization", "Bearer secret".parse().unwrap());
    let stream = f.client().get_write_stream(request).await.unwrap().into_inner();
    assert_eq!((stream.r#type(), stream.table_schema), (Kind::Committed, None));
}

#[tokio::test]
async fn only_the_first_request_gives_the_schema_and_it_must() {
    let f = Fixture::with("(id INT64, other INT64)");
    let mut connection = f.connect_ids(DEFAULT).await;
    let nameless =
        v1::AppendRowsRequest { write_stream: String::new(), ..connection.request(None, ids([1])) };
    assert_eq!(refusal(connection.exchange(nameless).await), INVALID);

    let mut connection = f.connect_ids(DEFAULT).await;
    connection.first = None;
    let schemaless = v1::AppendRowsRequest {
        write_stream: DEFAULT.into(),
        ..connection.request(None, ids([1]))
    };
    assert_eq!(refusal(connection.exchange(schemaless).await), INVALID);

    let mut connection = f.connect_ids(DEFAULT).await;
    connection.append(None, ids([1])).await.unwrap();
    connection.first = Some((DEFAULT.into(), message(&[("other", Proto::Int64)])));
    connection.append(None, ids([2])).await.unwrap();
    assert_eq!(f.stored(), [1, 2]);
}

#[tokio::test]
async fn requests_are_capped() {
    let f = Fixture::with("(blob BYTES)");
    let append = async |size| {
        let mut connection = f.connect(DEFAULT, message(&[("blob", Proto::Bytes)])).await;
        connection.try_append(None, vec![delimited(1, vec![7; size]).into()]).await
    };
    assert_eq!(outcome(append(11 << 20).await.unwrap()), Ok(None));
    assert_eq!(refusal(append(20_000_000).await), INVALID);
    f.bigquery.configure(|settings| settings.max_request_bytes = 10 << 20);
    assert_eq!(refusal(append(11 << 20).await), INVALID);
    assert_eq!(f.sql("SELECT COUNT(*) AS n FROM d.t")[0]["n"], 1);
}

#[tokio::test]
async fn pipelined_requests_behind_a_failure_are_out_of_range() {
    let f = Fixture::new();
    let (_, mut connection) = f.open(Kind::Committed).await;
    connection.send(Some(0), ids([1, 2])).await;
    connection.send(Some(2), vec![Bytes::new()]).await;
    connection.send(Some(3), ids([4])).await;
    connection.send(Some(0), ids([5])).await;
    connection.send(Some(2), ids([6])).await;
    connection.send(None, ids([7])).await;
    let mut replies = Vec::new();
    for _ in 0..6 {
        replies.push(connection.reply().await.unwrap());
    }
    assert!(format!("{:?}", replies[2]).contains("expected offset 2, received 3"));
    let outcomes: Vec<_> = replies.into_iter().map(outcome).collect();
    assert_eq!(
        outcomes,
        [Ok(Some(0)), Err(INVALID), Err(PAST_END), Err(EXISTS), Ok(Some(2)), Ok(Some(3))]
    );
    assert_eq!(f.stored(), [1, 2, 6, 7]);
}

#[tokio::test]
async fn the_default_stream_has_no_offsets_and_stores_a_resend_twice() {
    let f = Fixture::new();
    let mut connection = f.connect_ids(DEFAULT).await;
    assert_eq!(connection.append(Some(0), ids([9])).await, Err(INVALID));
    assert_eq!(connection.append(None, ids([1])).await, Ok(None));
    assert_eq!(
        f.connect_ids(&format!("{TABLE}/_default")).await.append(None, ids([1])).await,
        Ok(None)
    );
    assert_eq!(connection.append(None, ids([2])).await, Ok(None));
    assert_eq!(refusal(f.flush(DEFAULT, 0).await), WRONG_KIND);
    assert_eq!(refusal(f.finalize(DEFAULT).await), WRONG_KIND);
    assert_eq!(f.stored(), [1, 1, 2]);
}

#[tokio::test]
async fn buffered_rows_show_once_up_to_an_inclusive_offset() {
    let f = Fixture::new();
    let (stream, mut connection) = f.open(Kind::Buffered).await;
    connection.append(Some(0), ids(0..3)).await.unwrap();
    connection.append(Some(3), ids(3..7)).await.unwrap();
    assert!(f.stored().is_empty());
    for offset in [0, 1, 4] {
        assert_eq!(f.flush(&stream, offset).await.unwrap(), offset);
        assert_eq!(f.stored(), Vec::from_iter(0..=offset));
    }
    assert_eq!(refusal(f.flush(&stream, 4).await), EXISTS);
    assert_eq!(refusal(f.flush(&stream, 2).await), EXISTS);
    assert_eq!(refusal(f.flush(&stream, 7).await), PAST_END);

    assert_eq!(f.finalize(&stream).await.unwrap(), 7);
    assert_eq!(refusal(f.flush(&stream, 6).await), FINALIZED);
    assert_eq!(connection.append(Some(7), ids([7])).await, Err(FINALIZED));
    assert_eq!(f.stored(), [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn pending_streams_commit_together_or_not_at_all() {
    let f = Fixture::new();
    let commit = async |streams: &[&String]| {
        let write_streams = streams.iter().map(ToString::to_string).collect();
        let request = v1::BatchCommitWriteStreamsRequest { parent: TABLE.into(), write_streams };
        let reply = f.client().batch_commit_write_streams(request).await.unwrap().into_inner();
        assert_eq!(reply.commit_time.is_some(), reply.stream_errors.is_empty());
        Vec::from_iter(reply.stream_errors.iter().map(v1::StorageError::code))
    };
    let (first, mut connection) = f.open(Kind::Pending).await;
    connection.append(Some(0), ids([1, 2])).await.unwrap();
    let (second, mut connection) = f.open(Kind::Pending).await;
    connection.append(None, ids([3])).await.unwrap();
    let buffered = f.create(Kind::Buffered).await.unwrap();
    assert_eq!(refusal(f.flush(&first, 0).await), WRONG_KIND);
    f.finalize(&first).await.unwrap();

    let errors = commit(&[&first, &second, &buffered, &format!("{TABLE}/streams/none")]).await;
    assert_eq!(
        errors,
        [Storage::InvalidStreamState, Storage::InvalidStreamType, Storage::StreamNotFound]
    );
    assert!(f.stored().is_empty());
    f.finalize(&second).await.unwrap();
    assert_eq!(commit(&[&first, &second]).await, []);
    assert_eq!(commit(&[&first]).await, [Storage::StreamAlreadyCommitted]);
    assert_eq!(f.stored(), [1, 2, 3]);
}

#[tokio::test]
async fn a_newer_connection_takes_a_created_stream() {
    let f = Fixture::new();
    let (stream, mut older) = f.open(Kind::Committed).await;
    older.append(Some(0), ids([1])).await.unwrap();
    f.connect_ids(&stream).await.append(Some(1), ids([2])).await.unwrap();
    assert_eq!(refusal(older.try_append(Some(2), ids([3])).await), (Code::Aborted, None));
    assert_eq!(f.stored(), [1, 2]);
}

#[tokio::test]
async fn idle_streams_expire() {
    let f = Fixture::new();
    let (used, unused) =
        (f.create(Kind::Committed).await.unwrap(), f.create(Kind::Committed).await.unwrap());
    let (buffered, mut connection) = f.open(Kind::Buffered).await;
    connection.append(Some(0), ids([1, 2])).await.unwrap();
    f.sandbox.advance_clock(2 * DAY);
    f.connect_ids(&used).await.append(Some(0), ids([3])).await.unwrap();
    f.sandbox.advance_clock(2 * DAY);
    assert_eq!(f.finalize(&used).await.unwrap(), 1);
    assert_eq!(refusal(f.finalize(&unused).await), GONE);
    f.sandbox.advance_clock(2 * DAY);
    f.flush(&buffered, 0).await.unwrap();
    f.sandbox.advance_clock(7 * DAY + Duration::from_secs(1));
    assert_eq!(refusal(f.flush(&buffered, 1).await), GONE);
    assert_eq!(f.stored(), [1, 3]);
}

#[tokio::test]
async fn creating_streams_has_an_hourly_budget() {
    let f = Fixture::new();
    f.bigquery.configure(|settings| settings.streams_per_hour = 1);
    f.create(Kind::Buffered).await.unwrap();
    assert_eq!(refusal(f.create(Kind::Buffered).await), (Code::ResourceExhausted, None));
    f.sandbox.advance_clock(DAY / 24);
    f.create(Kind::Buffered).await.unwrap();
    assert_eq!(f.bigquery.streams_created(), 2);
}

#[tokio::test]
async fn streams_die_with_their_table() {
    let f = Fixture::new();
    let (stream, mut connection) = f.open(Kind::Buffered).await;
    connection.append(Some(0), ids([1])).await.unwrap();
    f.sql("DROP TABLE d.t");
    assert_eq!(refusal(f.flush(&stream, 0).await), (Code::PermissionDenied, None));
    f.sql("CREATE TABLE d.t (id INT64)");
    assert_eq!(refusal(f.flush(&stream, 0).await), GONE);
    assert_eq!(connection.append(Some(1), ids([2])).await, Err(GONE));
}

#[tokio::test]
async fn tables_and_unflushed_rows_survive_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let f = Fixture::over(Sandbox::start_in(&dir).unwrap());
    f.sql("CREATE TABLE d.t (id INT64)");
    let (stream, mut connection) = f.open(Kind::Buffered).await;
    connection.append(Some(0), ids([1, 2, 3])).await.unwrap();
    f.flush(&stream, 0).await.unwrap();
    let before = f.bigquery.table("d.t").unwrap();
    drop((connection, f));

    let f = Fixture::over(Sandbox::start_in(&dir).unwrap());
    assert_eq!(f.bigquery.table("my-project:d.t").unwrap(), before);
    assert_eq!(f.stored(), [1]);
    assert_eq!(f.connect_ids(&stream).await.append(Some(3), ids([4])).await, Ok(Some(3)));
    f.flush(&stream, 3).await.unwrap();
    assert_eq!(f.stored(), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_hundred_thousand_rows_arrive_in_order_and_once() {
    let f = Fixture::new();
    let (stream, mut connection) = f.open(Kind::Buffered).await;
    let starts = || (0..100_000).step_by(2_000);
    for start in starts() {
        connection.send(Some(start), ids(start..start + 2_000)).await;
    }
    for start in starts() {
        assert_eq!(outcome(connection.reply().await.unwrap()), Ok(Some(start)));
    }
    f.flush(&stream, 99_999).await.unwrap();
    assert_eq!(f.stored(), Vec::from_iter(0..100_000));
}
