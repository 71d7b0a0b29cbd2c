//! The stored form of a journal record. Released formats must stay readable: see docs/journal.md.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Events, Replay};
use crate::runtime::ProcessIdentity;

pub const FORMAT: u64 = 3;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record<Events> {
    pub format: u64,
    /// Random, and new for each process.
    pub runner: String,
    /// Increases with each of the runner's records, so that a record that is stored twice counts once.
    pub sequence: u64,
    /// How long after this record the lease cannot be taken over, if that exceeds `LEASE_TIMEOUT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_timeout_ms: Option<u64>,
    pub body: Body<Events>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Body<Events> {
    /// Wins if the migration's last record is still at offset `after`, so a holder that still writes is not preempted.
    Claim {
        process: ProcessIdentity,
        after: Option<i64>,
    },
    /// An empty list is a heartbeat.
    Events(Events),
    Release,
}

pub enum ParseError {
    NewerFormat(u64),
    Invalid(String),
}

/// Returns the record's format, if this release reads it.
pub fn parse_format(bytes: &[u8]) -> Result<u64, ParseError> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    match parse_json::<Header>(bytes)?.format {
        format if format > FORMAT => Err(ParseError::NewerFormat(format)),
        format => Ok(format),
    }
}

pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ParseError> {
    // serde's message would quote the record, which may be an application's data.
    serde_json::from_slice(bytes).map_err(|_| ParseError::Invalid("it is not a journal record".into()))
}

pub fn parse_record<State: Replay>(bytes: &[u8]) -> Result<Record<Events<State>>, ParseError> {
    Ok(match parse_format(bytes)? {
        FORMAT => parse_json::<Record<_>>(bytes)?.map_events(Events::Current),
        _ => parse_json::<Record<_>>(bytes)?.map_events(Events::Legacy),
    })
}

impl<Events> Record<Events> {
    fn map_events<Mapped>(self, map: impl FnOnce(Events) -> Mapped) -> Record<Mapped> {
        let Self { format, runner, sequence, lease_timeout_ms, body } = self;
        let body = match body {
            Body::Claim { process, after } => Body::Claim { process, after },
            Body::Events(events) => Body::Events(map(events)),
            Body::Release => Body::Release,
        };
        Record { format, runner, sequence, lease_timeout_ms, body }
    }
}
