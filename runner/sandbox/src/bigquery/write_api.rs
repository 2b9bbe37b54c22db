//! The gRPC service, and the faults that can strike any of its calls.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};

use super::Service;
use super::append::Connection;
use super::destination::Destination;
use super::faults::{Call, Fault};
use super::streams::{Kind, Stream, StreamName, parse_table};
use super::warehouse::Warehouse;
use super::wire::big_query_write_server::{BigQueryWrite, BigQueryWriteServer};
use super::wire::v1::write_stream::{Type as StreamType, WriteMode};
use super::wire::{self, Refusable, Refusal, v1};

/// Far above the request cap, so that an oversized append is refused in BigQuery's words.
const TRANSPORT_LIMIT: usize = 256 << 20;

pub(super) fn routes(service: Arc<Service>) -> Routes {
    Routes::new(
        BigQueryWriteServer::new(WriteApi(service)).max_decoding_message_size(TRANSPORT_LIMIT),
    )
}

impl Service {
    /// Does a call's work off the async threads, amid the faults that are armed for it.
    pub async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        call: Call,
        work: impl FnOnce(&Service) -> Refusable<T> + Send + 'static,
    ) -> Refusable<T> {
        let before = self.faults.pick(|fault| match *fault {
            Fault::Fail(on, code) if on == call => {
                Some(Some(Refusal::new(code, format!("Injected failure of {call:?}"))))
            }
            Fault::ExpiredToken => {
                Some(Some(Refusal::new(Code::Unauthenticated, "The access token has expired")))
            }
            Fault::Hang(on) if on == call => Some(None),
            _ => None,
        });
        match before {
            Some(Some(refusal)) => return Err(refusal),
            Some(None) => return std::future::pending().await,
            None => {}
        }
        let reply = self.blocking(work).await??;
        if self.faults.strikes(&Fault::LoseReply(call)) {
            return Err(Refusal::new(
                Code::Unavailable,
                format!("Injected loss of the reply to {call:?}"),
            ));
        }
        if self.faults.strikes(&Fault::ApplyThenHang(call)) {
            return std::future::pending().await;
        }
        Ok(reply)
    }
}

struct WriteApi(Arc<Service>);

impl WriteApi {
    async fn unary<Q: Send + 'static, T: Send + 'static>(
        &self,
        call: Call,
        request: Request<Q>,
        work: fn(&Service, &mut Warehouse, Q) -> Refusable<T>,
    ) -> Result<Response<T>, Status> {
        let request = request.into_inner();
        let reply =
            self.0.call(call, move |service| work(service, &mut service.warehouse.lock(), request));
        Ok(Response::new(reply.await?))
    }
}

#[tonic::async_trait]
impl BigQueryWrite for WriteApi {
    type AppendRowsStream = BoxStream<'static, Result<v1::AppendRowsResponse, Status>>;

    async fn append_rows(
        &self,
        request: Request<Streaming<wire::AppendRowsRequest>>,
    ) -> Result<Response<Self::AppendRowsStream>, Status> {
        let connection = Connection::open(self.0.clone(), request)?;
        Ok(Response::new(futures::stream::try_unfold(connection, Connection::next_reply).boxed()))
    }

    async fn create_write_stream(
        &self,
        request: Request<v1::CreateWriteStreamRequest>,
    ) -> Result<Response<v1::WriteStream>, Status> {
        self.unary(Call::CreateWriteStream, request, create).await
    }

    async fn get_write_stream(
        &self,
        request: Request<v1::GetWriteStreamRequest>,
    ) -> Result<Response<v1::WriteStream>, Status> {
        self.unary(Call::GetWriteStream, request, get).await
    }

    async fn flush_rows(
        &self,
        request: Request<v1::FlushRowsRequest>,
    ) -> Result<Response<v1::FlushRowsResponse>, Status> {
        self.unary(Call::FlushRows, request, flush).await
    }

    async fn finalize_write_stream(
        &self,
        request: Request<v1::FinalizeWriteStreamRequest>,
    ) -> Result<Response<v1::FinalizeWriteStreamResponse>, Status> {
        self.unary(Call::FinalizeWriteStream, request, finalize).await
    }

    async fn batch_commit_write_streams(
        &self,
        request: Request<v1::BatchCommitWriteStreamsRequest>,
    ) -> Result<Response<v1::BatchCommitWriteStreamsResponse>, Status> {
        self.unary(Call::BatchCommitWriteStreams, request, commit).await
    }
}

fn create(
    service: &Service,
    warehouse: &mut Warehouse,
    request: v1::CreateWriteStreamRequest,
) -> Refusable<v1::WriteStream> {
    let parent = parse_table(&request.parent)?;
    let destination = service.destination(warehouse, Call::CreateWriteStream, &parent)?;
    let kind = match request.write_stream.unwrap_or_default().r#type() {
        StreamType::Committed => Kind::Committed,
        StreamType::Buffered => Kind::Buffered,
        StreamType::Pending => Kind::Pending,
        StreamType::Unspecified => {
            return Err(Refusal::invalid(
                "write_stream.type must be COMMITTED, BUFFERED or PENDING",
            ));
        }
    };
    let stream = warehouse.create_stream(parent, destination.id, kind)?;
    Ok(describe(&stream.name, Some(&stream), destination, true))
}

fn get(
    service: &Service,
    warehouse: &mut Warehouse,
    request: v1::GetWriteStreamRequest,
) -> Refusable<v1::WriteStream> {
    let name = StreamName::parse(&request.name)?;
    let destination = service.destination(warehouse, Call::GetWriteStream, &name.table)?;
    let stream = (!name.is_default()).then(|| warehouse.stream(&name)).transpose()?;
    Ok(describe(&name, stream.as_ref(), destination, request.view() == v1::WriteStreamView::Full))
}

fn describe(
    name: &StreamName,
    stream: Option<&Stream>,
    destination: Destination,
    with_schema: bool,
) -> v1::WriteStream {
    let created = stream.map_or(destination.created, |stream| stream.created);
    let (kind, committed) = match stream.map(|stream| (stream.kind, stream.committed)) {
        None | Some((Kind::Committed, _)) => (StreamType::Committed, Some(created)),
        Some((Kind::Buffered, _)) => (StreamType::Buffered, None),
        Some((Kind::Pending, committed)) => (StreamType::Pending, committed),
    };
    v1::WriteStream {
        name: name.to_string(),
        r#type: kind.into(),
        create_time: Some(wire::timestamp(created)),
        commit_time: committed.map(wire::timestamp),
        table_schema: with_schema.then(|| wire::table_schema(destination.definition.fields())),
        write_mode: WriteMode::Insert.into(),
        location: destination.location.to_lowercase(),
    }
}

fn flush(
    service: &Service,
    warehouse: &mut Warehouse,
    request: v1::FlushRowsRequest,
) -> Refusable<v1::FlushRowsResponse> {
    let name = StreamName::parse(&request.write_stream)?;
    service.destination(warehouse, Call::FlushRows, &name.table.split_decorator().0)?;
    let offset = match warehouse.flush(&name, request.offset) {
        Err(refusal)
            if refusal.code == Code::AlreadyExists
                && service.faults.strikes(&Fault::RepeatedFlushSucceeds) =>
        {
            request.offset.unwrap_or_default()
        }
        flushed => flushed?,
    };
    Ok(v1::FlushRowsResponse { offset })
}

fn finalize(
    service: &Service,
    warehouse: &mut Warehouse,
    request: v1::FinalizeWriteStreamRequest,
) -> Refusable<v1::FinalizeWriteStreamResponse> {
    let name = StreamName::parse(&request.name)?;
    service.destination(warehouse, Call::FinalizeWriteStream, &name.table.split_decorator().0)?;
    Ok(v1::FinalizeWriteStreamResponse { row_count: warehouse.finalize(&name)? })
}

fn commit(
    service: &Service,
    warehouse: &mut Warehouse,
    request: v1::BatchCommitWriteStreamsRequest,
) -> Refusable<v1::BatchCommitWriteStreamsResponse> {
    let parent = parse_table(&request.parent)?;
    let destination = service.destination(
        warehouse,
        Call::BatchCommitWriteStreams,
        &parent.split_decorator().0,
    )?;
    let names: Vec<_> = request
        .write_streams
        .iter()
        .map(|name| StreamName::parse(name))
        .collect::<Refusable<_>>()?;
    if names.is_empty() {
        return Err(Refusal::invalid("write_streams must name at least one stream"));
    }
    let stream_errors = warehouse.commit(destination.id, &names)?;
    let commit_time = stream_errors.is_empty().then(|| wire::timestamp(warehouse.now()));
    Ok(v1::BatchCommitWriteStreamsResponse { commit_time, stream_errors })
}
