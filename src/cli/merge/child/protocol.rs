//! The line protocol between `merge` and its child, specified in docs/boundary.md.

use std::io::Write;

use crate::merge::{Delivery, Line};

const TOKEN_MARKER: &str = "cutover-ack:";
/// A line that is longer than this is not a token, so it is forwarded without waiting for its end.
const MAX_TOKEN_BYTES: usize = 64;

/// Encodes records, and separates acknowledgements from the child's other output.
pub struct Protocol {
    /// The marker and a nonce, so that a token of another process or an earlier run never matches.
    token_prefix: String,
    sent_count: u64,
    acknowledged_count: u64,
    /// The start of a line that may turn out to be a token.
    partial_line: Vec<u8>,
    is_forwarding_line: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("the child acknowledged {0:?}, which was never sent to it")]
    UnknownToken(String),
    #[error(
        "the child acknowledged record {sequence} after record {latest}, but an acknowledgement covers all earlier records"
    )]
    OutOfOrder { sequence: u64, latest: u64 },
}

impl Protocol {
    pub fn new(nonce: u32) -> Self {
        Self {
            token_prefix: format!("{TOKEN_MARKER}{nonce:08x}:"),
            sent_count: 0,
            acknowledged_count: 0,
            partial_line: Vec::new(),
            is_forwarding_line: false,
        }
    }

    /// Appends one line for each record. The last has `flush` set, since no further record may follow until it is acknowledged.
    pub fn encode_batch(&mut self, batch: &[Delivery], buffer: &mut Vec<u8>) -> std::io::Result<()> {
        for (index, record) in batch.iter().enumerate() {
            self.sent_count += 1;
            buffer.extend_from_slice(b"{\"ack\":\"");
            buffer.extend_from_slice(self.token_prefix.as_bytes());
            write!(buffer, "{}", self.sent_count)?;
            let flush: &[u8] = if index + 1 == batch.len() { b"\",\"flush\":true" } else { b"\",\"flush\":false" };
            buffer.extend_from_slice(flush);
            // The record's fields continue the same object, so its opening brace becomes a comma.
            let brace_index = buffer.len();
            serde_json::to_writer(&mut *buffer, &Line(record))?;
            buffer[brace_index] = b',';
            buffer.push(b'\n');
        }
        Ok(())
    }

    /// Parses a chunk of the child's standard output, and returns how many more records it acknowledges.
    /// Everything that is not a token is appended to `other_output`.
    pub fn parse_output(&mut self, chunk: &[u8], other_output: &mut Vec<u8>) -> Result<usize, ProtocolError> {
        let previous_count = self.acknowledged_count;
        for segment in chunk.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = segment.ends_with(b"\n");
            self.partial_line.extend_from_slice(segment);
            self.is_forwarding_line |= self.partial_line.len() > MAX_TOKEN_BYTES;
            if ends_line && !self.is_forwarding_line && self.partial_line.starts_with(TOKEN_MARKER.as_bytes()) {
                self.acknowledged_count = self.parse_token(self.partial_line.trim_ascii_end())?;
                self.partial_line.clear();
            } else if ends_line || self.is_forwarding_line {
                other_output.append(&mut self.partial_line);
                self.is_forwarding_line = !ends_line;
            }
        }
        Ok((self.acknowledged_count - previous_count) as usize)
    }

    /// The unterminated last line. It acknowledges nothing: a truncated token could name another record.
    pub fn take_partial_line(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.partial_line)
    }

    fn parse_token(&self, line: &[u8]) -> Result<u64, ProtocolError> {
        let digits = line.strip_prefix(self.token_prefix.as_bytes()).and_then(|digits| str::from_utf8(digits).ok());
        let sequence = digits.and_then(|digits| digits.parse().ok());
        match sequence.filter(|sequence| (1..=self.sent_count).contains(sequence)) {
            None => Err(ProtocolError::UnknownToken(String::from_utf8_lossy(line).into_owned())),
            Some(sequence) if sequence < self.acknowledged_count => {
                Err(ProtocolError::OutOfOrder { sequence, latest: self.acknowledged_count })
            }
            Some(sequence) => Ok(sequence),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn create_protocol(sent_count: u64) -> Protocol {
        Protocol { sent_count, ..Protocol::new(0xabc) }
    }

    fn parse_text(text: &str) -> Result<usize, ProtocolError> {
        create_protocol(20).parse_output(text.as_bytes(), &mut Vec::new())
    }

    #[test]
    fn only_a_complete_line_with_a_sent_token_acknowledges() {
        assert_eq!(parse_text("cutover-ack:00000abc:12\r\ncutover-ack:00000abc:12\n"), Ok(12));
        assert_eq!(parse_text("cutover-ack:00000abc:1"), Ok(0));
        assert_eq!(parse_text("12\nok\n\ngot cutover-ack:00000abc:12\n{\"ack\":\"cutover-ack:00000abc:12\"}\n"), Ok(0));
        for suffix in ["00000abc:21", "00000abc:0", "00000abd:1", "00000abc:1 failed", ""] {
            let token = format!("cutover-ack:{suffix}");
            assert_eq!(parse_text(&format!("{token}\n")), Err(ProtocolError::UnknownToken(token)));
        }
        let reordered = parse_text("cutover-ack:00000abc:5\ncutover-ack:00000abc:4\n");
        assert_eq!(reordered, Err(ProtocolError::OutOfOrder { sequence: 4, latest: 5 }));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded_config())]

        #[test]
        fn chunk_boundaries_change_neither_acknowledgements_nor_other_output(
            lines in prop::collection::vec(prop::option::of("[a-z ]{1,90}(cutover-ack:00000abc:99)?"), 0..20),
            chunk_size in 1..120usize,
        ) {
            let (mut input, mut expected_output, mut expected_count) = (String::new(), String::new(), 0);
            for line in lines {
                if let Some(line) = line {
                    input += &format!("{line}\n");
                    expected_output += &format!("{line}\n");
                } else {
                    expected_count += 3;
                    input += &format!("cutover-ack:00000abc:{expected_count}\n");
                }
            }
            let (mut protocol, mut output) = (create_protocol(100), Vec::new());
            let counts = input.as_bytes().chunks(chunk_size).map(|chunk| protocol.parse_output(chunk, &mut output).unwrap());
            prop_assert_eq!(counts.sum::<usize>(), expected_count);
            prop_assert_eq!(output, expected_output.into_bytes());
        }
    }
}
