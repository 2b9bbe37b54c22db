//! Ack ids. Each names one delivery, so the server need not keep a table of them.

use tonic::Status;

/// The service's ids are about this long, and tests must reach its limit on a request's size.
const LENGTH: usize = 200;
const DIGITS: usize = 32;
const PADDING: &str = match str::from_utf8(&[b'_'; LENGTH - DIGITS]) {
    Ok(padding) => padding,
    Err(_) => unreachable!(),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AckId {
    /// Tells one backlog from another, even of the same subscription name.
    pub backlog: u32,
    /// The message's place in that backlog.
    pub sequence: u64,
    /// Which delivery of the message this is, from 1.
    pub delivery: u32,
}

impl AckId {
    pub fn parse(text: &str) -> Result<Self, Status> {
        let digits = text.strip_suffix(PADDING).filter(|digits| digits.len() == DIGITS);
        match digits.and_then(|digits| u128::from_str_radix(digits, 16).ok()) {
            Some(bits) => Ok(Self {
                backlog: (bits >> 96) as u32,
                sequence: (bits >> 32) as u64,
                delivery: bits as u32,
            }),
            None => Err(Status::invalid_argument(format!("the ack id `{text:.60}` is malformed"))),
        }
    }

    pub fn text(self) -> String {
        let bits = u128::from(self.backlog) << 96
            | u128::from(self.sequence) << 32
            | u128::from(self.delivery);
        [&format!("{bits:0DIGITS$x}"), PADDING].concat()
    }
}
