//! Routing, and the faults that any call can meet.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::error::{self, Answer, Refusal, SQL_FAILED, bad_request, internal, refuse, sql_error};
use super::faults::{Call, Fault};
use super::{Service, sign_in, statements, streaming};

/// Well above any limit of the service, so that an oversized body is read and then refused by name.
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_JSON_BYTES: usize = 16 << 20;
const PIPE: &str = "databases/{database}/schemas/{schema}/pipes/{pipe}";

type Handler = fn(&Arc<Service>, &Request) -> Answer<Response>;

pub(super) struct Request {
    /// The port that it came in on.
    pub port: u16,
    pub path: HashMap<String, String>,
    query: HashMap<String, String>,
    headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn require_type(&self, wanted: &str) -> Answer<()> {
        let given = self.header("content-type").unwrap_or_default();
        if given.split(';').next().is_some_and(|given| given.trim().eq_ignore_ascii_case(wanted)) {
            return Ok(());
        }
        Err(refuse(415, "391902", format_args!("Content-Type must be {wanted}, not '{given}'")))
    }

    /// The body, with its `Content-Encoding` undone.
    pub fn decoded(&self, most: usize) -> Answer<Vec<u8>> {
        let encoding = self.header("content-encoding").unwrap_or("identity");
        let wrong = |error| bad_request(format_args!("The body is not valid {encoding}: {error}"));
        let reader: Box<dyn Read> = match encoding {
            "identity" => Box::new(&self.body[..]),
            "gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&self.body[..])),
            "zstd" => Box::new(zstd::Decoder::with_buffer(&self.body[..]).map_err(wrong)?),
            _ => {
                return Err(refuse(
                    415,
                    "391902",
                    format_args!("Content-Encoding must be gzip or zstd, not '{encoding}'"),
                ));
            }
        };
        let mut decoded = Vec::new();
        reader.take((most as u64).saturating_add(1)).read_to_end(&mut decoded).map_err(wrong)?;
        if decoded.len() > most {
            return Err(too_large(most, "once decompressed"));
        }
        Ok(decoded)
    }

    /// The JSON body. An empty one reads as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Answer<T> {
        let mut body = b"{}".to_vec();
        if !self.body.is_empty() {
            self.require_type("application/json")?;
            body = self.decoded(MAX_JSON_BYTES)?;
        }
        serde_json::from_slice(&body).map_err(|error| {
            bad_request(format_args!("Incoming request does not contain a valid payload: {error}"))
        })
    }
}

pub(super) fn too_large(most: usize, when: &str) -> Refusal {
    refuse(413, "ERR_PAYLOAD_TOO_LARGE", format_args!("The body is over {most} bytes {when}"))
}

pub(super) fn not_implemented(what: impl std::fmt::Display) -> Refusal {
    refuse(404, "390404", format_args!("The sandbox does not implement {what} on this host"))
}

pub(super) fn account_router(service: &Arc<Service>, port: u16) -> Router {
    let (get, post) = (MethodFilter::GET, MethodFilter::POST);
    router(
        service,
        port,
        &[
            (get, "/v2/streaming/hostname", Call::Hostname, sign_in::hostname),
            (post, "/oauth/token", Call::Token, sign_in::scoped_token),
            (post, "/api/v2/statements", Call::Statement, statements::submit),
            (get, "/api/v2/statements/{handle}", Call::Poll, statements::poll),
            (post, "/api/v2/statements/{handle}/cancel", Call::Cancel, statements::cancel),
        ],
    )
}

pub(super) fn ingest_router(service: &Arc<Service>, port: u16) -> Router {
    let channel = format!("/v2/streaming/{PIPE}/channels/{{channel}}");
    let rows = format!("/v2/streaming/data/{PIPE}/channels/{{channel}}/rows");
    router(
        service,
        port,
        &[
            (MethodFilter::PUT, &channel, Call::Open, streaming::open),
            (MethodFilter::DELETE, &channel, Call::Drop, streaming::drop_channel),
            (MethodFilter::POST, &rows, Call::Append, streaming::append),
            (
                MethodFilter::POST,
                &format!("/v2/streaming/{PIPE}"),
                Call::Status,
                streaming::ask_pipe,
            ),
        ],
    )
}

fn router(
    service: &Arc<Service>,
    port: u16,
    routes: &[(MethodFilter, &str, Call, Handler)],
) -> Router {
    let unknown =
        async |method: Method, uri: Uri| not_implemented(format_args!("{method} {}", uri.path()));
    let router = routes.iter().fold(Router::new(), |router, &(method, path, call, handler)| {
        router.route(path, endpoint(service.clone(), port, method, call, handler))
    });
    router
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

fn endpoint(
    service: Arc<Service>,
    port: u16,
    method: MethodFilter,
    call: Call,
    handler: Handler,
) -> MethodRouter {
    on(method, move |Path(path), Query(query), headers, body| {
        serve(service, call, handler, Request { port, path, query, headers, body })
    })
}

async fn serve(service: Arc<Service>, call: Call, handler: Handler, request: Request) -> Response {
    let before = service.faults.pick(|fault| match *fault {
        Fault::Fail(at, _)
        | Fault::FailWithHtml(at, _)
        | Fault::Disconnect(at)
        | Fault::Hang(at) => (at == call).then_some(*fault),
        _ => None,
    });
    if let Some(fault) = before {
        return misbehave(fault).await;
    }
    if request.header("user-agent").is_none_or(str::is_empty) {
        return refuse(400, "391903", "Invalid or empty User-Agent header set").into_response();
    }
    let shared = service.clone();
    let answer = tokio::task::spawn_blocking(move || handler(&shared, &request)).await;
    let response = match answer.unwrap_or_else(|error| Err(internal(error))) {
        Ok(response) => response,
        Err(refusal) => return refusal.into_response(),
    };
    let after = service.faults.pick(|fault| match *fault {
        Fault::ApplyThenFail(at, _) | Fault::LoseReply(at) | Fault::ApplyThenHang(at) => {
            (at == call).then_some(*fault)
        }
        _ => None,
    });
    match after {
        Some(fault) => misbehave(fault).await,
        None => response,
    }
}

async fn misbehave(fault: Fault) -> Response {
    match fault {
        Fault::Fail(_, SQL_FAILED) => {
            sql_error("000603", "XX000", "Injected SQL execution error").into_response()
        }
        Fault::Fail(_, status) | Fault::ApplyThenFail(_, status) => {
            refuse(status, "INJECTED", format_args!("Injected {}", error::status(status)))
                .into_response()
        }
        Fault::FailWithHtml(_, status) => {
            let status = error::status(status);
            (status, Html(format!("<html><body><h1>{status}</h1></body></html>"))).into_response()
        }
        Fault::Disconnect(_) | Fault::LoseReply(_) => {
            // A body that fails makes the server drop the connection.
            let broken = futures::stream::iter([Err::<Bytes, _>(io::Error::other("injected"))]);
            (error::status(503), Body::from_stream(broken)).into_response()
        }
        _ => std::future::pending().await,
    }
}
