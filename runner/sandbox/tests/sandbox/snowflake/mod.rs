//! Snowflake, over raw HTTP.

mod channels;
mod rows;
mod sign_in;
mod sql;
mod statements;
mod targets;

use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value as Json, json};
use tidemill_sandbox::snowflake::{Fault, Snowflake, TOKEN};
use tidemill_sandbox::{Sandbox, When};

const HOUR: Duration = Duration::from_secs(3600);
const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

#[derive(Debug)]
struct Reply {
    status: u16,
    body: Vec<u8>,
}

impl Reply {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.text());
        self
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, code: &str) {
        assert_eq!((self.status, &self.json()["code"]), (status, &json!(code)), "{}", self.text());
    }
}

async fn try_send(request: RequestBuilder) -> reqwest::Result<Reply> {
    let response = request.send().await?;
    Ok(Reply { status: response.status().as_u16(), body: response.bytes().await?.into() })
}

async fn send(request: RequestBuilder) -> Reply {
    try_send(request).await.unwrap()
}

/// A sandbox and a client of it. Nothing commits unless a test says so.
struct Rig {
    sandbox: Sandbox,
    http: Client,
    host: String,
    token: String,
}

impl Rig {
    async fn new(set_up: &str) -> Self {
        let rig = Self::on(Sandbox::start().unwrap()).await;
        rig.query(set_up);
        rig
    }

    async fn on(sandbox: Sandbox) -> Self {
        sandbox.snowflake().configure(|settings| {
            settings.commit_delay = HOUR;
            settings.appends_per_second = usize::MAX;
        });
        let http =
            Client::builder().no_proxy().tls_certs_only([]).user_agent("test").build().unwrap();
        let mut rig = Self { sandbox, http, host: String::new(), token: String::new() };
        rig.sign_in().await;
        rig
    }

    fn snowflake(&self) -> &Snowflake {
        self.sandbox.snowflake()
    }

    fn once(&self, fault: Fault) {
        self.snowflake().inject(fault, When::Next(1));
    }

    #[track_caller]
    fn query(&self, statements: &str) -> Json {
        self.snowflake()
            .query(statements)
            .unwrap_or_else(|error| panic!("{statements}: {error}"))
            .into()
    }

    /// The values of a result's one column, as JSON text.
    #[track_caller]
    fn column(&self, statement: &str) -> String {
        let lines =
            self.snowflake().query_lines(&format!("SELECT v FROM ({statement}) AS result (v)"));
        let lines = lines.unwrap_or_else(|error| panic!("{statement}: {error}"));
        lines
            .iter()
            .map(|line| &line[r#"{"V":"#.len()..line.len() - 1])
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// A table's columns, with `!` after those that are NOT NULL.
    fn describe(&self, table: &str) -> String {
        let columns = self.snowflake().query(&format!("DESCRIBE TABLE {table}")).unwrap();
        let show = |column: &Json| {
            let [name, ty] = ["name", "type"].map(|key| column[key].as_str().unwrap());
            format!("{name} {ty}{}", if column["null?"] == "N" { "!" } else { "" })
        };
        columns.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    fn account(&self, method: Method, path: &str, bearer: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.snowflake().endpoint()))
            .bearer_auth(bearer)
    }

    async fn hostname(&self, bearer: &str) -> Reply {
        send(self.account(Method::GET, "/v2/streaming/hostname", bearer)).await
    }

    async fn scoped_token(&self, bearer: &str, scope: &str) -> Reply {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("grant_type", JWT_GRANT), ("scope", scope)])
            .finish();
        let request = self.account(Method::POST, "/oauth/token", bearer);
        send(request.header("content-type", "application/x-www-form-urlencoded").body(form)).await
    }

    async fn sign_in(&mut self) {
        self.host = self.hostname(TOKEN).await.ok().text();
        self.token = self.scoped_token(TOKEN, &self.host).await.ok().text();
    }

    /// `kind` is `data/` for appends, and `rest` follows `pipes/`.
    fn ingest(&self, method: Method, kind: &str, rest: &str) -> RequestBuilder {
        let url = format!(
            "http://{}/v2/streaming/{kind}databases/sandbox/schemas/public/pipes/{rest}",
            self.host
        );
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// Opens or drops a pipe's channel `C`.
    async fn channel(&self, method: Method, pipe: &str, body: Json) -> Reply {
        send(self.ingest(method, "", &format!("{pipe}/channels/C")).json(&body)).await
    }

    async fn open(&self, pipe: &'static str) -> Writer<'_> {
        let next = next_token(self.channel(Method::PUT, pipe, json!({})).await);
        Writer { rig: self, pipe, next }
    }

    async fn statuses(&self, pipe: &str, names: &[&str]) -> Reply {
        let request = self.ingest(Method::POST, "", &format!("{pipe}:bulk-channel-status"));
        send(request.json(&json!({"channel_names": names}))).await
    }

    async fn status(&self, pipe: &str) -> Json {
        self.statuses(pipe, &["C"]).await.ok().json()["channel_statuses"]["C"].clone()
    }

    /// Streams lines through a pipe, commits them, and gives the channel's status.
    async fn load(&self, pipe: &'static str, lines: &[&str]) -> Json {
        self.open(pipe).await.append("1", lines.join("\n") + "\n").await;
        self.snowflake().commit_now();
        self.status(pipe).await
    }

    /// Waits for the sandbox itself to commit as far as an offset token.
    async fn committed(&self, pipe: &str, token: &str) {
        let wait = async {
            while self.status(pipe).await["last_committed_offset_token"] != token {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(300), wait).await.expect("no commit");
    }
}

#[track_caller]
fn next_token(reply: Reply) -> String {
    reply.ok().json()["next_continuation_token"].as_str().unwrap().into()
}

#[derive(Clone)]
struct Writer<'a> {
    rig: &'a Rig,
    pipe: &'static str,
    next: String,
}

impl Writer<'_> {
    /// An append with no content type or body yet.
    fn bare_request(&self, offset: &str) -> RequestBuilder {
        let start = format!("{offset} start");
        let query = [
            ("continuationToken", &*self.next),
            ("startOffsetToken", &start),
            ("endOffsetToken", offset),
            ("requestId", "same"),
        ];
        self.rig
            .ingest(Method::POST, "data/", &format!("{}/channels/c/rows", self.pipe))
            .query(&query)
    }

    fn request(&self, offset: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.bare_request(offset).header("content-type", "application/x-ndjson").body(body)
    }

    async fn append(&mut self, offset: &str, body: impl Into<reqwest::Body>) {
        self.next = next_token(send(self.request(offset, body)).await);
    }
}
