//! Runs a statement on a sandbox in another process, over REST.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tonic::Code;

use super::schema::Schema;
use super::sql::Outcome;
use super::{DEFAULT_PROJECT, REST_VARIABLE, cells};
use crate::{Error, Remote, Result};

impl Remote {
    /// Runs a BigQuery statement and gives each row of its result as a line of JSON, as
    /// [`BigQuery::query_lines`](super::BigQuery::query_lines) does.
    pub fn sql(&self, statement: &str) -> Result<Vec<String>> {
        let queries = format!(
            "{}/bigquery/v2/projects/{DEFAULT_PROJECT}/queries",
            self.variable(REST_VARIABLE)?
        );
        self.block_on(async {
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().map_err(unreachable)?;
            let body = json!({"query": statement, "useLegacySql": false, "formatOptions": {"useInt64Timestamp": true}});
            let mut request = client.post(&queries).json(&body);
            let mut lines = Vec::new();
            loop {
                let reply = send(request).await?;
                if reply["jobComplete"] == true {
                    lines.extend(page(&reply).map_err(unreachable)?.lines()?);
                    if reply["pageToken"].is_null() {
                        return Ok(lines);
                    }
                }
                let job = reply["jobReference"]["jobId"].as_str().unwrap_or_default();
                let token = reply["pageToken"].as_str().map_or(lines.len().to_string(), Into::into);
                request = client.get(format!("{queries}/{job}")).query(&[("pageToken", &*token), ("formatOptions.useInt64Timestamp", "true")]);
            }
        })
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<Json> {
    let response = request.send().await.map_err(unreachable)?;
    let reply: Json = response.json().await.map_err(unreachable)?;
    let Some(message) = reply["error"]["message"].as_str() else { return Ok(reply) };
    let status = reply["error"]["status"]
        .as_str()
        .and_then(googleapis_tonic_google_rpc::google::rpc::Code::from_str_name);
    Err(Error::Refused {
        code: status.map_or(Code::Unknown, |status| i32::from(status).into()),
        message: message.into(),
    })
}

fn page(reply: &Json) -> Result<Outcome, String> {
    let Schema { fields } =
        Schema::deserialize(&reply["schema"]).map_err(|error| error.to_string())?;
    let rows =
        reply["rows"].as_array().into_iter().flatten().map(|row| cells::read_row(row, &fields));
    Ok(Outcome { rows: rows.collect::<Result<_, _>>()?, fields, ..Outcome::default() })
}

fn unreachable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::io("query the sandbox's BigQuery")(std::io::Error::other(cause))
}
