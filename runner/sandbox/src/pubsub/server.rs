//! The broker as calls share it: behind one lock, on the clock, with a signal for those who wait.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::{Response, Status};

use super::ack_id::AckId;
use super::backlog::{Refusal, Verb};
use super::broker::Broker;
use super::rules::{self, Checked};
use super::{Call, Fault, Time};
use crate::clock::Clock;
use crate::faults::Faults;

#[derive(Clone, Debug)]
pub(super) struct Server {
    broker: Arc<Mutex<Broker>>,
    changes: watch::Sender<()>,
    pub clock: Clock,
    pub faults: Arc<Faults<Fault>>,
}

impl Server {
    pub fn new(clock: Clock) -> Self {
        let faults = Arc::new(Faults::default());
        let broker = Arc::new(Mutex::new(Broker::new(clock.now(), faults.clone())));
        Self { broker, changes: watch::Sender::default(), clock, faults }
    }

    /// Looks at the broker as it is now.
    pub fn view<T>(&self, look: impl FnOnce(&mut Broker) -> T) -> T {
        let mut broker = self.broker.lock();
        broker.catch_up(self.clock.now());
        look(&mut broker)
    }

    /// Changes the broker, and wakes whoever waits for messages.
    pub fn change<T>(&self, change: impl FnOnce(&mut Broker) -> T) -> T {
        let result = self.view(change);
        self.changes.send_replace(());
        result
    }

    /// Resolves when something may have changed since this call, by a request or by a timer.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.changes.subscribe();
        let timer = self.view(|broker| broker.next_timer()).unwrap_or(Time::MAX_UTC);
        let clock = self.clock.clone();
        async move {
            tokio::select! {
                _ = changes.changed() => {}
                () = clock.sleep_until(timer) => {}
            }
        }
    }

    /// Answers a gRPC call, subject to the faults that strike whole calls.
    pub async fn answer<T>(
        &self,
        call: Call,
        work: impl Future<Output = Checked<T>>,
    ) -> Checked<Response<T>> {
        let fault = self.faults.pick(|fault| match fault {
            Fault::Fail(on, _) | Fault::LoseReply(on) | Fault::Hang(on) if *on == call => {
                Some(*fault)
            }
            _ => None,
        });
        match fault {
            Some(Fault::Fail(_, code)) => {
                Err(Status::new(code, "the sandbox injected this failure"))
            }
            Some(Fault::Hang(_)) => std::future::pending().await,
            Some(_) => work.await.and(Err(Status::unavailable("the sandbox lost this reply"))),
            None => work.await.map(Response::new),
        }
    }

    /// Acks or extends leases, and gives each id with its refusal, if any. A malformed request
    /// changes nothing.
    pub fn apply(
        &self,
        subscription: &str,
        requests: impl Iterator<Item = (String, Verb)>,
    ) -> Checked<Vec<(String, Option<Refusal>)>> {
        let parse = |(text, verb): (String, Verb)| {
            if let Verb::Extend(seconds) = verb {
                rules::extension(seconds)?;
            }
            Ok((AckId::parse(&text)?, verb, text))
        };
        let mut requests = requests.map(parse).collect::<Checked<Vec<_>>>()?;
        self.change(|broker| {
            let backlog = broker.attached(subscription)?;
            if backlog.settings.enable_message_ordering {
                // Within one request, the ids of a key may come in any order.
                requests.sort_by_key(|(id, ..)| *id);
            }
            let apply = |(id, verb, text)| (text, backlog.apply(id, verb).err());
            Ok(requests.into_iter().map(apply).collect())
        })
    }
}
