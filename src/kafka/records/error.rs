//! Why stored bytes could not be decoded.

use super::compression::MAX_DECODED_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is truncated")]
    Truncated,
    #[error("its CRC is {stored:#010x}, but its contents hash to {computed:#010x}")]
    CrcMismatch { stored: u32, computed: u32 },
    #[error("its {field} is invalid: {value}")]
    InvalidField { field: &'static str, value: i64 },
    #[error("its {codec} data is corrupt: {reason}")]
    Decompression { codec: &'static str, reason: String },
    #[error("it expands to more than the limit of {} MiB", MAX_DECODED_BYTES >> 20)]
    TooLarge,
}

impl DecodeError {
    pub(super) fn invalid(field: &'static str, value: impl Into<i64>) -> Self {
        Self::InvalidField { field, value: value.into() }
    }
}

impl From<bytes::TryGetError> for DecodeError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

/// Splits `length` bytes off the front of `input`.
#[inline(always)]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], DecodeError> {
    let Some((bytes, rest)) = input.split_at_checked(length) else { return Err(DecodeError::Truncated) };
    *input = rest;
    Ok(bytes)
}

pub(super) fn check_crc(stored: u32, computed: u32) -> Result<(), DecodeError> {
    if stored == computed { Ok(()) } else { Err(DecodeError::CrcMismatch { stored, computed }) }
}
