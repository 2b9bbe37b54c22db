//! Starting and stopping the services together.

use std::fs;
use std::path::Path;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::signal::unix::{SignalKind, signal};

use crate::bigquery::BigQuery;
use crate::directory::Directory;
use crate::host::{Host, Runtime};
#[cfg(feature = "kafka")]
use crate::kafka::Kafka;
use crate::pubsub::{self, PubSub};
use crate::snowflake::Snowflake;
use crate::{Error, Result};

/// Every service, on free ports of 127.0.0.1, until this is dropped.
///
/// A sandbox has its own threads. Its methods are synchronous, and may be called inside or outside
/// an async runtime.
pub struct Sandbox {
    // Fields drop in order: the servers stop before the folder is given up.
    host: Host,
    pubsub: PubSub,
    bigquery: BigQuery,
    snowflake: Snowflake,
    #[cfg(feature = "kafka")]
    kafka: Kafka,
    directory: Option<Directory>,
}

impl Sandbox {
    /// Starts a sandbox that keeps nothing once it stops.
    pub fn start() -> Result<Self> {
        Self::launch(None)
    }

    /// Starts a sandbox that keeps the warehouses' tables in `dir`, which no other may be using.
    pub fn start_in(dir: impl AsRef<Path>) -> Result<Self> {
        Self::launch(Some(dir.as_ref()))
    }

    /// Like [`Sandbox::start_in`], and other processes can find it: while it runs, `dir/env` holds
    /// [`Sandbox::env`] as `export` lines, for a shell or for [`Remote`](crate::Remote).
    pub fn start_shared(dir: impl AsRef<Path>) -> Result<Self> {
        let mut sandbox = Self::start_in(dir)?;
        let variables = sandbox.env();
        if let Some(directory) = &mut sandbox.directory {
            directory.announce(&variables)?;
        }
        Ok(sandbox)
    }

    fn launch(dir: Option<&Path>) -> Result<Self> {
        let directory = dir.map(Directory::claim).transpose()?;
        // A job's state names its endpoints, so tables that outlive a restart keep their address.
        let ports_file = dir.map(|dir| dir.join("ports.json"));
        let last_ports =
            ports_file.as_ref().and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        let host = Host::start(last_ports.unwrap_or_default())?;
        let bigquery = BigQuery::start(&host, dir)?;
        let snowflake = Snowflake::start(&host, dir)?;
        let pubsub = PubSub::start(&host)?;
        if let Some(file) = ports_file {
            fs::write(file, format!("{:?}\n", host.ports()))
                .map_err(Error::io("note the sandbox's ports"))?;
        }
        Ok(Self {
            host,
            pubsub,
            bigquery,
            snowflake,
            #[cfg(feature = "kafka")]
            kafka: Kafka::start()?,
            directory,
        })
    }

    /// Pub/Sub.
    pub fn pubsub(&self) -> &PubSub {
        &self.pubsub
    }

    /// BigQuery.
    pub fn bigquery(&self) -> &BigQuery {
        &self.bigquery
    }

    /// Snowflake.
    pub fn snowflake(&self) -> &Snowflake {
        &self.snowflake
    }

    /// Kafka.
    #[cfg(feature = "kafka")]
    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    /// The environment variables that point a job at this sandbox.
    pub fn env(&self) -> Vec<(String, String)> {
        let pubsub = (pubsub::HOST_VARIABLE.to_owned(), self.pubsub.endpoint());
        let variables = [pubsub].into_iter().chain(self.bigquery.env()).chain(self.snowflake.env());
        #[cfg(feature = "kafka")]
        let variables = variables.chain(self.kafka.env());
        variables.collect()
    }

    /// The time that the services see: real time, plus every [`Sandbox::advance_clock`] so far.
    pub fn now(&self) -> DateTime<Utc> {
        self.host.clock.now()
    }

    /// Moves the services' clock forward, so that leases lapse and things expire without a wait.
    pub fn advance_clock(&self, by: Duration) {
        self.host.clock.advance(by);
    }

    /// From now on, Google's services refuse calls without this bearer token. `None`, as at the
    /// start, accepts every call. Naming another token makes the last one expire.
    pub fn require_token(&self, token: Option<&str>) {
        self.host.auth.require(token);
    }
}

/// Runs [`Sandbox::start_shared`] in `dir` until the process gets Ctrl-C or SIGTERM.
/// `ready` is called once `dir/env` has been written.
pub fn serve(dir: impl AsRef<Path>, ready: impl FnOnce(&Sandbox)) -> Result<()> {
    // Listen first: whoever sees `env` may send a signal at once.
    let runtime = Runtime::start()?;
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let listen = async { kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>() };
    let mut signals = runtime.block_on(listen).map_err(Error::io("listen for signals"))?;

    let sandbox = Sandbox::start_shared(dir)?;
    ready(&sandbox);
    let arrivals = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
    runtime.block_on(futures::future::select_all(arrivals));
    Ok(())
}
