//! `merge -- COMMAND`: sends records to a child process, and finishes those that it acknowledges.
//!
//! Writing records and reading acknowledgements run concurrently, so neither pipe can block the other.

mod process;
mod protocol;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use futures::FutureExt;
use process::ChildProcess;
use protocol::Protocol;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::batch_limit::{BatchLimit, sum_bytes};
use super::monitor::log_message;
use crate::error::{CommandError, ErrorCode};
use crate::format::{format_duration, format_plural};
use crate::merge::{Delivery, MergedConsumer};

/// A batch is sent only while less than two full batches are unacknowledged.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Batches are sized to be acknowledged this many times faster than `--ack-timeout`.
const BATCHES_PER_TIMEOUT: u32 = 20;
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const STALL_WARNING_DELAY: Duration = Duration::from_secs(10);
/// A descendant that left the child's process group can hold its standard output open indefinitely.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

const ACK_RULE: &str =
    "after a record with `\"flush\":true`, the child must print its `ack` value on a line and flush standard output";
const REDELIVERY_STATE: &str = "only acknowledged records were committed; the rest will be delivered again";

pub struct ChildSink {
    process: ChildProcess,
    stdin: ChildStdin,
    stdout: ChildStdout,
    ack_timeout: Duration,
}

struct SentBatch {
    unacknowledged: std::vec::IntoIter<Delivery>,
    bytes: usize,
    sent_at: Instant,
}

struct InFlight {
    protocol: Protocol,
    batches: VecDeque<SentBatch>,
    bytes: usize,
    limit: BatchLimit,
    /// The last acknowledgement, or the time since which one, or the child's exit, has been expected.
    waiting_since: Instant,
    is_input_closed: bool,
}

struct Session<'a> {
    consumer: &'a MergedConsumer,
    in_flight: RefCell<InFlight>,
    acknowledged: Notify,
    ack_timeout: Duration,
}

impl ChildSink {
    pub fn spawn(program: &OsString, arguments: &[OsString], ack_timeout: Duration) -> Result<Self, CommandError> {
        let (process, stdin, stdout) = ChildProcess::spawn(program, arguments).map_err(|error| {
            CommandError::usage(ErrorCode::ChildNotStarted, format!("cannot run `{}`: {error}", program.display()))
                .with_next("specify a program and its arguments after `--`; for a shell command, use `-- sh -c '...'`")
        })?;
        Ok(Self { process, stdin, stdout, ack_timeout })
    }

    /// Delivers records until the child exits. `stop` closes the child's standard input.
    pub async fn deliver_records(
        self,
        consumer: &MergedConsumer,
        stop: &CancellationToken,
    ) -> Result<(), CommandError> {
        let session = Session::new(consumer, self.ack_timeout);
        // Declared after `session`, so it is dropped first: dropping an unacknowledged record leaves the
        // group, and the child must be dead before another member can receive that record.
        let mut process = self.process;
        let mut sending = pin!(session.send_records(self.stdin, stop).fuse());
        let mut receiving = pin!(session.receive_acknowledgements(self.stdout).fuse());
        let mut monitoring = pin!(session.monitor_child());
        let mut is_output_closed = false;
        let status = loop {
            tokio::select! {
                result = &mut sending => result?,
                result = &mut receiving => is_output_closed = result.map(|()| true)?,
                error = &mut monitoring => return Err(error),
                status = process.wait_for_exit() => break status.map_err(|error| create_io_error("wait for the child", &error))?,
            }
        };
        if !is_output_closed {
            timeout(OUTPUT_DRAIN_TIMEOUT, receiving).await.unwrap_or(Ok(()))?;
        }
        if !status.success() && !(stop.is_cancelled() && is_shutdown_signal(status)) {
            return Err(create_child_error(ErrorCode::ChildFailed, format!("the child failed ({status})"))
                .with_next("fix the cause, which the child may have printed above, then run the same command again"));
        }
        if let count @ 1.. = session.in_flight.borrow().count_records() {
            let records = format_plural(count, "record");
            log_message(&format!("the child exited without acknowledging {records}, which will be delivered again"));
        }
        Ok(())
    }
}

impl<'a> Session<'a> {
    fn new(consumer: &'a MergedConsumer, ack_timeout: Duration) -> Self {
        let in_flight = InFlight {
            protocol: Protocol::new(uuid::Uuid::new_v4().as_fields().0),
            batches: VecDeque::new(),
            bytes: 0,
            limit: BatchLimit::new(MAX_BATCH_BYTES, ack_timeout / BATCHES_PER_TIMEOUT),
            waiting_since: Instant::now(),
            is_input_closed: false,
        };
        Self { consumer, in_flight: RefCell::new(in_flight), acknowledged: Notify::new(), ack_timeout }
    }

    /// Returns, and so closes `stdin`, on `stop` or once the child has closed its end. A batch is never cut short.
    async fn send_records(&self, mut stdin: ChildStdin, stop: &CancellationToken) -> Result<(), CommandError> {
        let mut buffer = Vec::new();
        while let Some(batch) = stop.run_until_cancelled(self.receive_batch()).await {
            buffer.clear();
            let encoded = self.in_flight.borrow_mut().add_batch(batch?, &mut buffer);
            encoded.map_err(|error| create_io_error("encode a record", &error))?;
            match stdin.write_all(&buffer).await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                result => result.map_err(|error| create_io_error("write to the child", &error))?,
            }
        }
        let mut in_flight = self.in_flight.borrow_mut();
        (in_flight.is_input_closed, in_flight.waiting_since) = (true, Instant::now());
        Ok(())
    }

    async fn receive_batch(&self) -> Result<Vec<Delivery>, CommandError> {
        while self.in_flight.borrow().is_full() {
            self.acknowledged.notified().await;
        }
        let first = self.consumer.recv().await?;
        Ok(self.consumer.collect_batch(first, self.in_flight.borrow().limit.get_bytes())?)
    }

    /// Returns at the end of the child's standard output.
    async fn receive_acknowledgements(&self, mut stdout: ChildStdout) -> Result<(), CommandError> {
        let mut chunk = vec![0; 64 << 10];
        loop {
            let length =
                stdout.read(&mut chunk).await.map_err(|error| create_io_error("read from the child", &error))?;
            if length == 0 {
                let partial_line = self.in_flight.borrow_mut().protocol.take_partial_line();
                return forward_output(partial_line).await;
            }
            let mut other_output = Vec::new();
            let parsed = self.in_flight.borrow_mut().protocol.parse_output(&chunk[..length], &mut other_output);
            // The output may be the child's result, so it is written before the records behind it are finished.
            forward_output(other_output).await?;
            let record_count = parsed.map_err(|error| {
                create_child_error(ErrorCode::BadAcknowledgement, error.to_string()).with_next(
                    "have the child print each `ack` value unchanged, alone on a line, in the order received",
                )
            })?;
            self.in_flight.borrow_mut().finish_records(record_count);
            self.acknowledged.notify_one();
        }
    }

    /// Returns the reason for which the child must be killed.
    async fn monitor_child(&self) -> CommandError {
        let mut reported_stall = None;
        loop {
            sleep(HEALTH_CHECK_INTERVAL).await;
            if let Err(error) = self.consumer.check_failure() {
                return error.into();
            }
            let in_flight = self.in_flight.borrow();
            if in_flight.iter_records().any(Delivery::is_revoked) {
                let message = "the group reassigned a partition while the child was still processing its records, \
                               so the child was killed before it could apply them out of order";
                return create_child_error(ErrorCode::PartitionsLost, message.into())
                    .with_next("run the same command again");
            }
            let elapsed = in_flight.waiting_since.elapsed();
            let (stall, remedy) = match in_flight.count_records() {
                0 if in_flight.is_input_closed => ("has not exited".to_owned(), "the child must exit at end of input"),
                0 => continue,
                count => (format!("has not acknowledged {}", format_plural(count, "record")), ACK_RULE),
            };
            if elapsed > self.ack_timeout {
                let message = format!(
                    "the child {stall} within `--ack-timeout` ({}), and was killed",
                    format_duration(self.ack_timeout)
                );
                return create_child_error(ErrorCode::ChildTimeout, message)
                    .with_next(format!("{remedy}. If it needs more time, raise `--ack-timeout`"));
            }
            if elapsed > STALL_WARNING_DELAY
                && reported_stall.replace(in_flight.waiting_since) != Some(in_flight.waiting_since)
            {
                log_message(&format!("the child {stall} after {}; {remedy}", format_duration(STALL_WARNING_DELAY)));
            }
        }
    }
}

impl InFlight {
    fn is_full(&self) -> bool {
        self.bytes >= 2 * self.limit.get_bytes()
    }

    fn iter_records(&self) -> impl Iterator<Item = &Delivery> {
        self.batches.iter().flat_map(|batch| batch.unacknowledged.as_slice())
    }

    fn count_records(&self) -> u64 {
        self.batches.iter().map(|batch| batch.unacknowledged.len() as u64).sum()
    }

    fn add_batch(&mut self, batch: Vec<Delivery>, buffer: &mut Vec<u8>) -> io::Result<()> {
        self.protocol.encode_batch(&batch, buffer)?;
        let (bytes, sent_at) = (sum_bytes(&batch), Instant::now());
        if self.batches.is_empty() {
            self.waiting_since = sent_at;
        }
        self.bytes += bytes;
        self.batches.push_back(SentBatch { unacknowledged: batch.into_iter(), bytes, sent_at });
        Ok(())
    }

    fn finish_records(&mut self, mut record_count: usize) {
        while record_count > 0
            && let Some(batch) = self.batches.front_mut()
        {
            record_count -= batch.unacknowledged.by_ref().take(record_count).map(Delivery::finish).count();
            self.waiting_since = Instant::now();
            if let Some(batch) = self.batches.pop_front_if(|batch| batch.unacknowledged.len() == 0) {
                self.bytes -= batch.bytes;
                self.limit.record_latency(batch.bytes, batch.sent_at.elapsed());
            }
        }
    }
}

async fn forward_output(output: Vec<u8>) -> Result<(), CommandError> {
    if output.is_empty() {
        return Ok(());
    }
    let write =
        tokio::task::spawn_blocking(move || io::stdout().write_all(&output).and_then(|()| io::stdout().flush()));
    let result = write.await.map_err(io::Error::other).flatten();
    result.map_err(|error| create_io_error("write the child's output to standard output", &error))
}

/// A service manager may signal every process of the service. Shells and JVMs then exit with 128 plus the signal.
fn is_shutdown_signal(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    [Signal::INT, Signal::TERM].iter().any(|shutdown| signal == Some(shutdown.as_raw()))
}

pub fn create_child_error(code: ErrorCode, message: String) -> CommandError {
    CommandError::failed(code, message).with_state(REDELIVERY_STATE)
}

fn create_io_error(operation: &str, error: &io::Error) -> CommandError {
    create_child_error(ErrorCode::WriteFailed, format!("cannot {operation}: {error}"))
}
