//! Why a job's state cannot be used.

use std::path::PathBuf;

/// Why a job's state cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// Another process holds the state.
    #[error(
        "the state in {0} belongs to a job that is still running; stop that job, or choose another --state"
    )]
    InUse(PathBuf),
    /// Another process has started on the state since this one did.
    #[error(
        "another job has taken over the state in {0}, so this one stops; run one job on a state"
    )]
    Fenced(PathBuf),
    /// The state was made by a job with other sources, sinks or stateful steps.
    #[error(
        "the state in {state} belongs to another job: {difference}; choose another --state, or start over with --fresh"
    )]
    OtherJob {
        /// The state's folder.
        state: PathBuf,
        /// How the two jobs differ.
        difference: String,
    },
    /// Starting over would strand rows that only the old job's sink can commit.
    #[error(
        "the state in {state} still owes rows to {sink}; run the job that made it once more, or choose another --state"
    )]
    Owes {
        /// The state's folder.
        state: PathBuf,
        /// The old sink.
        sink: String,
    },
    /// The folder holds something else.
    #[error("{0} holds files that are not a job's state; give --state a new or empty folder")]
    Occupied(PathBuf),
    /// No job has kept state there.
    #[error("no job has kept state in {0}; give the --state that the job printed when it started")]
    Absent(PathBuf),
    /// A file is missing or does not hold what was written.
    #[error(
        "the state is damaged: {file} {problem}; restore the folder from a copy, or choose another --state"
    )]
    Damaged {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A file is in a later format.
    #[error("{file} is in format {version}, which a later Tidemill wrote; upgrade this program")]
    Newer {
        /// The file.
        file: PathBuf,
        /// Its format.
        version: u16,
    },
    /// The store refused a read or a write.
    #[error("cannot {action} {file}: {cause}")]
    Store {
        /// What was tried.
        action: &'static str,
        /// On which file.
        file: PathBuf,
        /// The store's answer.
        cause: crate::Cause,
    },
}
