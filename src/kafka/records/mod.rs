//! Record batches: their encoding, a bounded reader and an idempotent writer.

pub(super) mod batch;
pub(super) mod builder;
mod compression;
mod error;
pub(super) mod fetch;
mod legacy;
mod reader;
mod record;
pub(super) mod router;
#[cfg(test)]
mod tests;
mod writer;

pub use compression::Codec;
pub use fetch::{FetchedBatch, Isolation};
pub use reader::{Ranges, Reader};
pub use record::{KeyDigest, RecordView, chain_digest, encode_body};
pub use writer::{DeliveryReport, WriteError, Writer, WriterConfig};
