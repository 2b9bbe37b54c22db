//! Runs statements on a sandbox in another process, over the SQL API.

use std::io::{self, Read};

use reqwest::header::CONTENT_ENCODING;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value as Json, json};

use super::results::{self, Outcome};
use super::time::{DAY, SECOND};
use super::types::Type;
use super::value::{self, Value};
use super::{DATABASE, HOST_VARIABLE, PORT_VARIABLE, SCHEMA, TOKEN, WAREHOUSE, error};
use crate::{Error, Remote, Result};

impl Remote {
    /// Runs Snowflake statements and gives each row of the last one's result as a line of JSON, as
    /// [`Snowflake::query_lines`](super::Snowflake::query_lines) does.
    pub fn snowflake_sql(&self, statements: &str) -> Result<Vec<String>> {
        let (host, port) = (self.variable(HOST_VARIABLE)?, self.variable(PORT_VARIABLE)?);
        let url = format!("http://{host}:{port}/api/v2/statements");
        let body = json!({
            "statement": statements,
            "database": DATABASE,
            "schema": SCHEMA,
            "warehouse": WAREHOUSE,
            "parameters": {"multi_statement_count": "0"},
        });
        self.block_on(async {
            let client =
                Client::builder().no_proxy().tls_certs_only([]).user_agent("tidemill-sandbox");
            let client = client.build().map_err(unreachable)?;
            let get = |handle: &Json| {
                client.get(format!("{url}/{}", handle.as_str().unwrap_or_default()))
            };
            let mut reply = send(client.post(&url).json(&body)).await?;
            loop {
                let last_part = reply["statementHandles"].as_array().and_then(|parts| parts.last());
                let running = Some(&reply["statementHandle"]).filter(|_| reply["data"].is_null());
                let Some(handle) = last_part.or(running) else { break };
                reply = send(get(handle)).await?;
            }
            let metadata = &reply["resultSetMetaData"];
            let mut lines = read(&metadata["rowType"], &reply["data"]).map_err(unreachable)?;
            for partition in 1..list(&metadata["partitionInfo"]).len() {
                let more =
                    send(get(&reply["statementHandle"]).query(&[("partition", partition)])).await?;
                lines.extend(read(&metadata["rowType"], &more["data"]).map_err(unreachable)?);
            }
            Ok(lines)
        })
    }
}

async fn send(request: RequestBuilder) -> Result<Json> {
    let response = request.bearer_auth(TOKEN).send().await.map_err(unreachable)?;
    let (status, is_gzip) = (response.status(), response.headers().contains_key(CONTENT_ENCODING));
    let mut body = response.bytes().await.map_err(unreachable)?.to_vec();
    if is_gzip {
        let compressed = std::mem::take(&mut body);
        flate2::bufread::GzDecoder::new(&compressed[..])
            .read_to_end(&mut body)
            .map_err(unreachable)?;
    }
    let reply: Json = serde_json::from_slice(&body).map_err(unreachable)?;
    if status.is_success() {
        return Ok(reply);
    }
    let text = |key: &str| reply[key].as_str().unwrap_or_default();
    Err(error::refused(text("code"), text("message").into()))
}

fn list(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn read(row_type: &Json, data: &Json) -> Result<Vec<String>, String> {
    let mut outcome = Outcome::default();
    for column in list(row_type) {
        let scale = column["scale"].as_u64().unwrap_or_default() as u8;
        let ty = column["type"].as_str().and_then(|family| results::named_type(family, scale));
        let ty = ty.ok_or_else(|| format!("{column} has an unknown type"))?;
        outcome.columns.push((column["name"].as_str().unwrap_or_default().into(), ty));
    }
    for cells in list(data) {
        let mut row = Vec::new();
        for (cell, (_, ty)) in list(cells).iter().zip(&outcome.columns) {
            let unit = if *ty == Type::Date { DAY } else { SECOND };
            let stored =
                cell.as_str().map_or(Ok(Value::Null), |cell| results::from_cell(cell, ty, unit))?;
            value::push(&mut row, (&stored).into());
        }
        outcome.rows.push(row);
    }
    Ok(outcome.lines())
}

fn unreachable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::io("query the sandbox's Snowflake")(io::Error::other(cause))
}
