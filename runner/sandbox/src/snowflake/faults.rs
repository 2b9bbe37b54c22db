//! What a test can change: limits, and ways to misbehave.

use std::time::Duration;

/// A call of the streaming API or the SQL API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Asks for the ingest host.
    Hostname,
    /// Asks for a scoped token.
    Token,
    /// Opens a channel.
    Open,
    /// Appends rows.
    Append,
    /// Asks for the status of channels, or about their pipe.
    Status,
    /// Drops a channel.
    Drop,
    /// Submits a statement.
    Statement,
    /// Asks for a statement's result, or a partition of it.
    Poll,
    /// Cancels a statement.
    Cancel,
}

/// The status of a channel that must be reopened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation {
    /// `ERR_CHANNEL_MUST_BE_REOPENED`
    MustBeReopened,
    /// `ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP`
    RowSequenceGap,
    /// `ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER`
    InvalidRowSequencer,
    /// `ERR_CHANNEL_HAS_INVALID_CLIENT_SEQUENCER`
    InvalidClientSequencer,
}

impl Invalidation {
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::MustBeReopened => "ERR_CHANNEL_MUST_BE_REOPENED",
            Self::RowSequenceGap => "ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP",
            Self::InvalidRowSequencer => "ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER",
            Self::InvalidClientSequencer => "ERR_CHANNEL_HAS_INVALID_CLIENT_SEQUENCER",
        }
    }
}

/// A way in which Snowflake misbehaves, or another reading of what it leaves unclear, for
/// [`Snowflake::inject`](super::Snowflake::inject).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// The call answers this HTTP status, and has no effect.
    Fail(Call, u16),
    /// The same, with a proxy's HTML page for a body.
    FailWithHtml(Call, u16),
    /// The call takes effect, then answers this HTTP status.
    ApplyThenFail(Call, u16),
    /// The connection breaks, and the call has no effect.
    Disconnect(Call),
    /// The call takes effect, then the connection breaks.
    LoseReply(Call),
    /// The call has no effect and is never answered.
    Hang(Call),
    /// The call takes effect and is never answered.
    ApplyThenHang(Call),
    /// A JWT issued over 60 s ago is refused.
    RefuseOldJwt,
    /// The ingest host or a scoped token is answered as JSON instead of bare text.
    JsonAnswer,
    /// At a call to the ingest host, every scoped token issued so far expires.
    ExpireScopedTokens,
    /// At a call to the ingest host, that host is gone (410) and another takes over. Channels keep
    /// their offset tokens, lose their uncommitted rows and must be reopened.
    Failover,
    /// An append that repeats the last continuation token gets the last answer and adds nothing.
    IgnoreRepeat,
    /// An append that repeats the last continuation token gets the last answer and adds its rows.
    InsertRepeat,
    /// An append of a fenced writer answers 409 instead of 400.
    FencedConflict,
    /// An append, and so every later one on its channel, commits this much later.
    StallCommit(Duration),
    /// An append invalidates its channel. Appends still answer 200, and nothing more commits.
    Invalidate(Invalidation),
    /// An append finds that its channel has expired, offset token and all.
    ExpireChannel,
    /// A bulk status leaves out a channel that exists.
    OmitChannel,
    /// A status calls its error counter `rows_errors` instead of `rows_error_count`.
    RowsErrors,
    /// A healthy status is `ACTIVE` instead of `SUCCESS`.
    Active,
    /// A status has null for each counter that is zero.
    NullCounters,
    /// A statement, or a poll for it, answers 202.
    StillRunning,
    /// A later partition of a result is sent without gzip.
    PlainPartition,
}

/// How text becomes BINARY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryFormat {
    /// Two hexadecimal digits a byte.
    Hex,
    /// Padded standard base64.
    Base64,
}

/// Snowflake's limits and behaviours, for [`Snowflake::configure`](super::Snowflake::configure).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How long after its answer an append commits. The real service takes seconds.
    pub commit_delay: Duration,
    /// The largest append, as sent.
    pub max_append_bytes: usize,
    /// The largest append, once decompressed.
    pub max_raw_bytes: usize,
    /// How many bytes may wait to commit, in all channels together, before appends answer 429.
    pub max_uncommitted_bytes: usize,
    /// How many appends a channel takes in a second before it answers 429.
    pub appends_per_second: usize,
    /// How many channels a pipe may have.
    pub channels_per_pipe: usize,
    /// How many columns one append may add to a table that evolves.
    pub max_new_columns: usize,
    /// How much of a rejected row the error table keeps.
    pub max_error_data_bytes: usize,
    /// The size at which a partition of a result is full.
    pub partition_bytes: usize,
    /// How long a scoped token lasts.
    pub scoped_token_lifetime: Duration,
    /// The name, without a port, by which the ingest host is announced.
    pub ingest_host_name: String,
    /// The account's `BINARY_INPUT_FORMAT`, which custom pipes and SQL follow.
    pub binary_input_format: BinaryFormat,
    /// Whether a programmatic access token can get a scoped token.
    pub access_tokens_can_stream: bool,
    /// Whether channels keep their offset tokens when their table or pipe is replaced.
    pub replacing_keeps_tokens: bool,
    /// Whether evolution makes an ARRAY column for a list, instead of a VARIANT.
    pub lists_become_arrays: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            commit_delay: Duration::from_millis(50),
            max_append_bytes: 4_000_000,
            max_raw_bytes: 64 << 20,
            max_uncommitted_bytes: 512 << 20,
            appends_per_second: 10,
            channels_per_pipe: 2000,
            max_new_columns: 100,
            max_error_data_bytes: 16 << 20,
            partition_bytes: 1 << 20,
            scoped_token_lifetime: Duration::from_secs(600),
            ingest_host_name: "127.0.0.1".into(),
            binary_input_format: BinaryFormat::Hex,
            access_tokens_can_stream: true,
            replacing_keeps_tokens: false,
            lists_become_arrays: false,
        }
    }
}
