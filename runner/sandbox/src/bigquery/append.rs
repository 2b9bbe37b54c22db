//! One `AppendRows` connection. It takes a request only after answering the last, which keeps
//! replies in order and leaves backpressure to HTTP/2.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use prost::Message;
use tonic::{Code, Request, Status, Streaming};

use super::Service;
use super::descriptor::Descriptor;
use super::faults::{Call, Fault};
use super::streams::StreamName;
use super::wire::{AppendRowsRequest, Refusable, Refusal, StorageErrorCode, v1};
use super::writer::{Writer, refused};
use crate::clock::span;

const ROUTING_HEADER: &str = "x-goog-request-params";

pub(super) struct Connection {
    service: Arc<Service>,
    requests: Streaming<AppendRowsRequest>,
    /// The stream that the routing header names.
    stream: StreamName,
    /// Counts up from one connection to the next.
    number: u64,
    /// When it opened, or last had its reply ready.
    idle_since: DateTime<Utc>,
    /// Made from the first request.
    writer: Option<Arc<Mutex<Writer>>>,
}

impl Connection {
    pub fn open(
        service: Arc<Service>,
        request: Request<Streaming<AppendRowsRequest>>,
    ) -> Refusable<Self> {
        let headers = request.metadata().get_all(ROUTING_HEADER);
        let mut parameters =
            headers.iter().flat_map(|header| form_urlencoded::parse(header.as_bytes()));
        let (_, stream) = parameters.find(|(key, _)| key == "write_stream").ok_or_else(|| {
            Refusal::invalid(format!(
                "AppendRows needs the header {ROUTING_HEADER}: write_stream=<stream name>"
            ))
        })?;
        let stream = StreamName::parse(&stream)?;
        drop(parameters);
        let number = service.connections.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            idle_since: service.clock.now(),
            service,
            requests: request.into_inner(),
            stream,
            number,
            writer: None,
        })
    }

    /// Answers the next request. An error ends the call.
    pub async fn next_reply(mut self) -> Result<Option<(v1::AppendRowsResponse, Self)>, Status> {
        let deadline = self.idle_since + span(self.service.settings.lock().idle_connection);
        let request = tokio::select! {
            biased;
            request = self.requests.message() => request,
            () = self.service.clock.sleep_until(deadline) => {
                return Err(Status::aborted("Closing the stream because it has been inactive"));
            }
        };
        let most = self.service.settings.lock().max_request_bytes;
        let too_large =
            || Status::invalid_argument(format!("MessageSize is too large. Max allow: {most}"));
        let request = match request {
            Ok(Some(request)) if request.encoded_len() <= most => request,
            Ok(Some(_)) => return Err(too_large()),
            Err(status) if status.code() == Code::OutOfRange => return Err(too_large()),
            Err(status) => return Err(status),
            Ok(None) => return Ok(None),
        };
        let mut reply = self.answer(request).await?;
        reply.write_stream = self.stream.to_string();
        self.idle_since = self.service.clock.now();
        Ok(Some((reply, self)))
    }

    async fn answer(&mut self, request: AppendRowsRequest) -> Refusable<v1::AppendRowsResponse> {
        let writer = self.writer_for(&request)?;
        let faults = &self.service.faults;
        let injected = |code| Refusal::new(code, "Injected failure of AppendRows");
        let failure = faults.pick(|fault| match *fault {
            Fault::FailInBand(code) => Some(injected(code)),
            Fault::KmsError => Some(Refusal::storage(
                StorageErrorCode::KmsServiceError,
                &self.stream,
                "Injected Cloud KMS failure.",
            )),
            _ => None,
        });
        if let Some(failure) = failure {
            return Ok(refused(failure));
        }
        if let Some(delay) = faults
            .pick(|fault| if let Fault::LateAppend(delay) = *fault { Some(delay) } else { None })
        {
            let (service, due) = (self.service.clone(), self.service.clock.now() + span(delay));
            tokio::spawn(async move {
                service.clock.sleep_until(due).await;
                // Nobody is left to hear the outcome.
                let _ =
                    service.blocking(move |service| writer.lock().append(service, request)).await;
            });
            return Err(injected(Code::Unavailable));
        }
        let (stream, number) = (self.stream.clone(), self.number);
        let append = move |service: &Service| {
            service.warehouse.lock().claim_stream(&stream, number)?;
            writer.lock().append(service, request)
        };
        let reply = self.service.call(Call::AppendRows, append).await?;
        let stored =
            matches!(reply.response, Some(v1::append_rows_response::Response::AppendResult(_)));
        let failure = faults.pick(|fault| match *fault {
            Fault::ApplyThenFailInBand(code) if stored => Some(injected(code)),
            _ => None,
        });
        Ok(failure.map_or(reply, refused))
    }

    /// Checks what a request says about the connection. Only the first one's schema counts.
    fn writer_for(&mut self, request: &AppendRowsRequest) -> Refusable<Arc<Mutex<Writer>>> {
        if request.arrow_rows.is_some() {
            return Err(Refusal::new(
                Code::Unimplemented,
                "The sandbox does not implement arrow_rows; send proto_rows",
            ));
        }
        let named = &request.write_stream;
        if !named.is_empty() && StreamName::parse(named)? != self.stream {
            return Err(Refusal::invalid(format!(
                "The request names {named}, but the {ROUTING_HEADER} header names {}. The sandbox takes one stream for each connection",
                self.stream
            )));
        }
        if let Some(writer) = &self.writer {
            return Ok(writer.clone());
        }
        let schema = request.proto_rows.as_ref().and_then(|rows| rows.writer_schema.as_ref());
        let schema = schema.filter(|_| !named.is_empty()).ok_or_else(|| {
            Refusal::invalid(
                "The first request of a connection must have write_stream and writer_schema",
            )
        })?;
        let descriptor = Descriptor::decode(&schema.proto_descriptor).map_err(Refusal::invalid)?;
        let writer = Writer::new(self.stream.clone(), descriptor);
        Ok(self.writer.insert(Arc::new(Mutex::new(writer))).clone())
    }
}
