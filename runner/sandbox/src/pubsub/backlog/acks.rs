//! Acks, nacks and extensions.
//!
//! Only the id of a live lease has any effect. Ordinarily another is accepted in silence, which is
//! the worst that the service may do with it; under exactly-once delivery it is refused.

use chrono::TimeDelta;

use super::{Backlog, EventKind, State};
use crate::clock::span;
use crate::pubsub::Fault;
use crate::pubsub::ack_id::AckId;

/// What a client asks for a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pubsub) enum Verb {
    Ack,
    /// To end this many seconds from now. Zero is a nack.
    Extend(i32),
}

/// Why exactly-once delivery refused an ack id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pubsub) enum Refusal {
    /// Its lease is over.
    Invalid,
    /// An earlier message of its key has to be acked first.
    Unordered,
    Transient,
}

impl Backlog {
    /// Applies a verb to a lease. Only exactly-once delivery ever refuses.
    pub fn apply(&mut self, id: AckId, verb: Verb) -> Result<(), Refusal> {
        let exactly_once = self.settings.enable_exactly_once_delivery;
        if exactly_once && self.faults.strikes(&Fault::FailAckId) {
            return Err(Refusal::Transient);
        }
        let sequence = id.sequence;
        let entry = self.entries.get(sequence).filter(|_| id.backlog == self.id);
        let lease = entry.filter(|entry| entry.deliveries == id.delivery).map(|entry| entry.state);
        let Some(State::Leased { stream, .. }) = lease else {
            let harmless = !exactly_once || (verb == Verb::Ack && self.was_acked(id));
            return if harmless { Ok(()) } else { Err(Refusal::Invalid) };
        };
        match verb {
            Verb::Ack if exactly_once => self.ack_exactly_once(id)?,
            Verb::Ack => self.ack(sequence),
            Verb::Extend(0) => self.release(sequence, EventKind::Nacked),
            Verb::Extend(seconds) => {
                let until = self.now + TimeDelta::seconds(seconds.into());
                self.set_state(sequence, State::Leased { until, stream });
                self.record(sequence, EventKind::Extended);
            }
        }
        Ok(())
    }

    fn ack(&mut self, sequence: u64) {
        if self.faults.strikes(&Fault::ForgetAck) {
            return self.record(sequence, EventKind::AckForgotten);
        }
        if self.may_duplicate(sequence)
            && let Some(until) = self.faults.pick(|fault| match fault {
                Fault::DuplicateAfterAck(delay) => Some(self.now + span(*delay)),
                _ => None,
            })
        {
            let copy = self.insert(self.entry(sequence).message.clone(), false, true);
            self.set_state(copy, State::Hidden { until });
        }
        self.accept_ack(sequence);
    }

    fn ack_exactly_once(&mut self, id: AckId) -> Result<(), Refusal> {
        // Out of order, a redelivery of the earlier message would have to resend an acked one.
        let entry = self.entry(id.sequence);
        if entry.ordered && self.keys.oldest(&entry.message.ordering_key) != Some(id.sequence) {
            return Err(Refusal::Unordered);
        }
        if id.delivery > 1 {
            self.acked_delivery.insert(id.sequence, id.delivery);
        }
        self.accept_ack(id.sequence);
        Ok(())
    }

    fn accept_ack(&mut self, sequence: u64) {
        self.counts.acked += 1;
        self.record(sequence, EventKind::Acked);
        self.finish(sequence);
    }

    /// Whether this very id has acked its message, so that the client is only repeating itself.
    fn was_acked(&self, id: AckId) -> bool {
        id.backlog == self.id
            && self.entries.get(id.sequence).is_none()
            && self.acked_delivery.get(&id.sequence).copied().unwrap_or(1) == id.delivery
    }
}
