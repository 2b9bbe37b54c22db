//! The calls of the ingest host.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::catalog::{Mapping, Pipe, Store};
use super::channels::{self, Batch, Channel, ChannelName, Target};
use super::error::{Answer, bad_request, refuse};
use super::faults::{Fault, Invalidation};
use super::http::{self, Request};
use super::names::{self, Name};
use super::{Service, commit, sign_in};
use crate::clock::span;
use crate::sqlite::Entry;

/// How gzip and zstd begin.
const COMPRESSED: [&[u8]; 2] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd"];

#[derive(Deserialize)]
struct Options {
    offset_token: Option<String>,
    fail_on_uncommitted_rows: Option<bool>,
}

fn pipe_name(request: &Request, pipe: &str) -> Name {
    let part = |name| names::from_path(&request.path[name]);
    Name { database: part("database"), schema: part("schema"), object: names::from_path(pipe) }
}

/// Admits a call about one channel, and gives that channel's name.
fn channel_name(service: &Service, request: &Request) -> Answer<ChannelName> {
    sign_in::admit(service, request)?;
    let channel = names::from_path(&request.path["channel"]);
    if channel == "ELASTIC" {
        return Err(http::not_implemented("the elastic channel"));
    }
    names::check(&channel).map_err(bad_request)?;
    Ok(ChannelName { pipe: pipe_name(request, &request.path["pipe"]), channel })
}

/// Finds a pipe, making it if it is the default pipe of a table.
fn target(service: &Service, store: &mut Store, name: &Name) -> Answer<Target> {
    let no_table = |table: &Name| {
        let message = format!("Table {table} does not exist or is not authorized");
        refuse(404, "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED", message)
    };
    if let (Err(_), Some(table)) = (store.catalog.pipe(name), name.default_pipe_table()) {
        store.catalog.table(&table).map_err(|_| no_table(&table))?;
        let definition = format!(
            "COPY INTO {table} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
        );
        let created = service.clock.now();
        let pipe =
            Pipe { name: name.clone(), table, mapping: Mapping::Default, definition, created };
        store
            .change(|catalog, _| catalog.add_pipe(pipe))
            .map_err(|error| bad_request(error.message))?;
    }
    let pipe = store.catalog.pipe(name).map_err(|_| {
        let message = format!("Pipe {name} does not exist or is not authorized");
        refuse(404, "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED", message)
    })?;
    Ok((store.catalog.table(&pipe.table).map_err(|_| no_table(&pipe.table))?.rows, pipe.created))
}

pub(super) fn open(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    let name = channel_name(service, request)?;
    let options: Options = request.json()?;
    let mut store = service.store.lock();
    let target = target(service, &mut store, &name.pipe)?;
    let (mut channels, now) = (service.channels.lock(), service.clock.now());
    match channels.get(&name, now) {
        Ok(channel) if options.fail_on_uncommitted_rows == Some(true) => {
            channel.check_committed()?
        }
        Ok(_) => {}
        Err(_) => {
            let most = service.settings().channels_per_pipe;
            if channels.live(now).filter(|other| other.progress.name.pipe == name.pipe).count()
                >= most
            {
                return Err(bad_request(format_args!(
                    "Pipe {} already has {most} channels",
                    name.pipe
                )));
            }
        }
    }
    let (channel, writer) = channels.open(&name, target, now);
    channel.progress.spelling = request.path["channel"].clone();
    if options.offset_token.is_some() {
        channel.progress.offset_token = options.offset_token;
    }
    channel.progress.save(&store.db)?;
    let token = writer.continuation_token();
    let answer =
        json!({"next_continuation_token": token, "channel_status": status(service, channel)});
    Ok(axum::Json(answer).into_response())
}

pub(super) fn drop_channel(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    let name = channel_name(service, request)?;
    let options: Options = request.json()?;
    let (store, mut channels) = (service.store.lock(), service.channels.lock());
    let channel = channels.get(&name, service.clock.now())?;
    if options.fail_on_uncommitted_rows == Some(true) {
        channel.check_committed()?;
    }
    channels.remove(&store.db, &name)?;
    Ok(axum::Json(json!({})).into_response())
}

pub(super) fn append(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    let (name, settings) = (channel_name(service, request)?, service.settings());
    request.require_type("application/x-ndjson")?;
    let token = request.parameter("continuationToken");
    let token = token.ok_or_else(|| bad_request("The continuationToken parameter is missing"))?;
    if request.body.len() > settings.max_append_bytes {
        return Err(http::too_large(settings.max_append_bytes, "as sent"));
    }
    if service.channels.lock().waiting_bytes() >= settings.max_uncommitted_bytes {
        return Err(channels::throttled("Too many rows are waiting to commit"));
    }
    let lines = request.decoded(settings.max_raw_bytes)?;
    if COMPRESSED.iter().any(|magic| lines.starts_with(magic)) {
        return Err(bad_request("The body is compressed, and Content-Encoding does not say so"));
    }
    if lines.last().is_some_and(|last| *last != b'\n') {
        return Err(bad_request("The last line of NDJSON must end with a newline too"));
    }
    let stall = meet_faults(service, &name)?;
    let received = service.clock.now();
    let due = received + span(settings.commit_delay) + span(stall);
    let bound = |name| request.parameter(name).or(request.parameter("offsetToken")).map(Into::into);
    let (start_token, end_token) = (bound("startOffsetToken"), bound("endOffsetToken"));
    let batch = Batch { lines, start_token, end_token, received, due };
    let next = service.channels.lock().get(&name, received)?.append(
        token,
        batch,
        &settings,
        &service.faults,
    )?;
    let service = service.clone();
    tokio::spawn(async move {
        service.clock.sleep_until(due).await;
        tokio::task::spawn_blocking(move || {
            commit::channel(&service, &name, Some(service.clock.now()))
        });
    });
    Ok(axum::Json(json!({"next_continuation_token": next})).into_response())
}

/// Lets an append's faults strike its channel, and gives how long its commit is to stall.
fn meet_faults(service: &Service, name: &ChannelName) -> Answer<std::time::Duration> {
    let fault = service.faults.pick(|fault| {
        matches!(fault, Fault::StallCommit(_) | Fault::Invalidate(_) | Fault::ExpireChannel)
            .then_some(*fault)
    });
    if let Some(Fault::StallCommit(stall)) = fault {
        return Ok(stall);
    }
    if let Some(fault) = fault {
        let (store, mut channels) = (service.store.lock(), service.channels.lock());
        match fault {
            Fault::Invalidate(reason) => {
                channels.get(name, service.clock.now())?.invalidate(reason)
            }
            _ => channels.remove(&store.db, name)?,
        }
    }
    Ok(std::time::Duration::ZERO)
}

/// The calls whose path ends in `PIPE:METHOD`.
pub(super) fn ask_pipe(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    sign_in::admit(service, request)?;
    let last = &request.path["pipe"];
    let answer = match last.rsplit_once(':') {
        Some((pipe, "bulk-channel-status")) => {
            bulk_status(service, request, &pipe_name(request, pipe))?
        }
        Some((pipe, "pipe-info")) => pipe_info(service, &pipe_name(request, pipe))?,
        _ => return Err(http::not_implemented(format_args!("POST …/pipes/{last}"))),
    };
    Ok(axum::Json(answer).into_response())
}

fn bulk_status(service: &Service, request: &Request, pipe: &Name) -> Answer<Json> {
    #[derive(Deserialize)]
    struct Asked {
        channel_names: Vec<String>,
    }
    let asked: Asked = request.json()?;
    let (mut channels, mut statuses) = (service.channels.lock(), Map::new());
    for spelling in asked.channel_names {
        let name = ChannelName { pipe: pipe.clone(), channel: names::from_path(&spelling) };
        if let Ok(channel) = channels.get(&name, service.clock.now())
            && channel.progress.spelling == spelling
            && !service.faults.strikes(&Fault::OmitChannel)
        {
            statuses.insert(spelling, status(service, channel));
        }
    }
    Ok(json!({"channel_statuses": statuses}))
}

/// What Snowflake's SDK asks before it opens a channel. It insists on being told of stages, where
/// it would upload files at high rates. The sandbox has none, so these lead to no storage.
fn pipe_info(service: &Service, name: &Name) -> Answer<Json> {
    target(service, &mut service.store.lock(), name)?;
    let stage = json!({
        "location_type": "S3",
        "storage_endpoint": "127.0.0.1",
        "storage_account": "",
        "use_s3_regional_url": false,
        "region": "none",
        "bucket_name": "none",
        "location": "",
        "path_prefix": "",
        "creds": {"AWS_KEY_ID": "none", "AWS_SECRET_KEY": "none", "AWS_TOKEN": ""},
        "expiry_time_ms": (service.clock.now() + TimeDelta::hours(1)).timestamp_millis(),
    });
    Ok(json!({
        "database": name.database,
        "schema": name.schema,
        "pipe": name.object,
        "stage_location": stage,
        "rowset_stage_location": stage,
        "durable_stage_location": stage,
        "encryption_info": {"pipe_key": "", "pipe_key_id": "", "diversifier": ""},
        "parameter_overrides": {},
    }))
}

fn status(service: &Service, channel: &Channel) -> Json {
    let (progress, strikes) = (&channel.progress, |fault| service.faults.strikes(&fault));
    let healthy = || if strikes(Fault::Active) { "ACTIVE" } else { "SUCCESS" };
    let errors = if strikes(Fault::RowsErrors) { "rows_errors" } else { "rows_error_count" };
    let zero_is_null = strikes(Fault::NullCounters);
    let counter = |count: u64| Some(count).filter(|count| *count > 0 || !zero_is_null);
    let error = progress.last_error.as_ref();
    json!({
        "database_name": progress.name.pipe.database,
        "schema_name": progress.name.pipe.schema,
        "pipe_name": progress.name.pipe.object,
        "channel_name": progress.spelling,
        "channel_status_code": channel.invalid.map_or_else(healthy, Invalidation::code),
        "last_committed_offset_token": progress.offset_token,
        "created_on_ms": progress.created.timestamp_millis(),
        "rows_inserted": counter(progress.rows_inserted),
        "rows_parsed": counter(progress.rows_inserted + progress.rows_rejected),
        errors: counter(progress.rows_rejected),
        "last_error_offset_upper_bound": error.map(|error| &error.token),
        "last_error_message": error.map(|error| &error.message),
        "last_error_timestamp": error.map(|error| error.time.timestamp_millis()),
        "snowflake_avg_processing_latency_ms": counter(progress.latency_ms.unsigned_abs()),
    })
}
