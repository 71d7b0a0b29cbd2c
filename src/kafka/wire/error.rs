//! The client's errors. The code says whether the broker can have received the request.

use std::fmt::Display;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use rdkafka::types::RDKafkaRespErr;

use crate::kafka::{Code, Error};

pub const CLOSED: &str = "the broker closed the connection";
/// For a connection that fails before its first response.
pub const PROTOCOL_HINT: &str = "; check that `security.protocol` is that of the broker's listener";

impl Error {
    /// No byte of the request was sent, so it had no effect.
    pub(crate) fn is_unsent(&self) -> bool {
        matches!(
            self.code,
            Code::AllBrokersDown
                | Code::Resolve
                | Code::TimedOutQueue
                | Code::SSL
                | Code::Authentication
                | Code::UnsupportedFeature
                | Code::InvalidArgument
        )
    }

    /// The request was sent and no valid response arrived, so it may have taken effect, or may still do so.
    #[cfg(test)]
    pub(crate) fn was_sent_without_response(&self) -> bool {
        matches!(self.code, Code::OperationTimedOut | Code::BrokerTransportFailure)
    }

    /// The same failure, as it applies to a request that was not sent.
    pub(super) fn into_unsent(self) -> Self {
        match self.code {
            Code::OperationTimedOut => Self { code: Code::TimedOutQueue, ..self },
            Code::BrokerTransportFailure => Self { code: Code::AllBrokersDown, ..self },
            _ => self,
        }
    }

    pub(super) fn transport(reason: impl Display) -> Self {
        Self::new(Code::BrokerTransportFailure, reason.to_string())
    }

    pub(super) fn with_protocol_hint(self) -> Self {
        match self.code {
            Code::BrokerTransportFailure => Self { reason: self.reason + PROTOCOL_HINT, ..self },
            _ => self,
        }
    }

    pub(super) fn with_address(self, address: &str) -> Self {
        Self { reason: format!("{} (broker {address})", self.reason), ..self }
    }
}

/// Converts the `error_code` and `error_message` of a response. A code without a `Code` becomes `Code::Unknown`.
pub fn check_error_code(error_code: i16, message: Option<&str>) -> Result<(), Error> {
    let Some(error) = ResponseError::try_from_code(error_code) else {
        return Ok(());
    };
    // The negative values of `Code` are the client's own errors, which a broker must not be able to produce.
    let known = RDKafkaRespErr::try_from(i32::from(error_code)).ok().filter(|_| error_code > 0);
    let code = known.map(Code::from).filter(|code| *code != Code::EndAll).unwrap_or(Code::Unknown);
    let reason = match message.filter(|message| !message.is_empty()) {
        Some(message) => message.to_owned(),
        None if code == Code::Unknown => format!("broker error {error_code} ({error})"),
        None => code.to_string(),
    };
    Err(Error::new(code, reason))
}

pub(super) fn get_api_name(api_key: i16) -> String {
    ApiKey::try_from(api_key).map_or_else(|()| format!("API {api_key}"), |key| format!("{key:?}"))
}
