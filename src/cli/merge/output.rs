//! `--commit-on-read` and `--to-topic`: the outputs for which a completed write finishes a record.

use std::io::{self, ErrorKind, Stdout, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::batch_limit::{BatchLimit, sum_bytes};
use crate::error::{CommandError, ErrorCode};
use crate::merge::{Delivery, Line, MergeError, MergedConsumer, TopicSink};

const MAX_STDOUT_BATCH_BYTES: usize = 32 << 10;
const STDOUT_TARGET_LATENCY: Duration = Duration::from_secs(1);
const TOPIC_BATCH_BYTES: usize = 4 << 20;
/// How long a write that is in progress may take after `stop`.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Output {
    Stdout { is_pipe: bool, limit: BatchLimit },
    Topic(Box<TopicSink>),
}

enum WriteOutcome {
    Complete,
    PipeClosed,
}

impl Output {
    pub fn open_stdout() -> Self {
        let file = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
        let is_pipe = file.and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.file_type().is_fifo());
        Self::Stdout { is_pipe, limit: BatchLimit::new(MAX_STDOUT_BATCH_BYTES, STDOUT_TARGET_LATENCY) }
    }

    /// Delivers records until `stop`, or until the reader of a pipe closes it.
    pub async fn deliver_records(
        self,
        consumer: &MergedConsumer,
        stop: &CancellationToken,
    ) -> Result<(), CommandError> {
        let pipe_closed = self.wait_for_pipe_close();
        tokio::select! {
            result = self.write_batches(consumer, stop) => result,
            () = pipe_closed => Ok(()),
            () = stop.cancelled().then(|()| sleep(SHUTDOWN_TIMEOUT)) => Ok(()),
        }
    }

    async fn write_batches(mut self, consumer: &MergedConsumer, stop: &CancellationToken) -> Result<(), CommandError> {
        while let Some(first) = stop.run_until_cancelled(consumer.recv()).await {
            let max_bytes = match &self {
                Self::Stdout { limit, .. } => limit.get_bytes(),
                Self::Topic(_) => TOPIC_BATCH_BYTES,
            };
            let batch = consumer.collect_batch(first?, max_bytes)?;
            let write = tokio::task::spawn_blocking(move || (self.write_batch(&batch), self, batch));
            let (outcome, output, batch) = write.await.map_err(|_| MergeError::Stopped)?;
            self = output;
            match outcome? {
                WriteOutcome::Complete => batch.into_iter().for_each(Delivery::finish),
                WriteOutcome::PipeClosed => break,
            }
        }
        Ok(())
    }

    /// Resolves when the reader of a pipe has closed it, even if there is nothing to write.
    fn wait_for_pipe_close(&self) -> impl Future<Output = ()> + use<> {
        let is_pipe = matches!(self, Self::Stdout { is_pipe: true, .. });
        async move {
            // The checked constructor would make standard output non-blocking.
            match is_pipe.then(|| io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked)) {
                Some(Ok(stdout)) => drop(stdout.ready(Interest::ERROR).await),
                _ => std::future::pending().await,
            }
        }
    }

    /// Blocks until the records have been read from the pipe, or acknowledged by the broker.
    fn write_batch(&mut self, batch: &[Delivery]) -> Result<WriteOutcome, CommandError> {
        let started = Instant::now();
        let state = "these records were not committed, so they will be delivered again";
        match self {
            Self::Topic(topic_sink) => match futures::executor::block_on(topic_sink.write_batch(batch)) {
                Ok(()) => Ok(WriteOutcome::Complete),
                Err(error) => Err(CommandError::failed(ErrorCode::WriteFailed, error.to_string())
                    .with_state(state)
                    .with_next("check that the topic accepts these records, then run the same command again")),
            },
            Self::Stdout { is_pipe, limit } => match write_lines(&io::stdout(), batch, *is_pipe) {
                Ok(()) => {
                    limit.record_latency(sum_bytes(batch), started.elapsed());
                    Ok(WriteOutcome::Complete)
                }
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(WriteOutcome::PipeClosed),
                Err(error) => Err(CommandError::failed(
                    ErrorCode::WriteFailed,
                    format!("cannot write to standard output: {error}"),
                )
                .with_state(state)),
            },
        }
    }
}

fn write_lines(mut stdout: &Stdout, batch: &[Delivery], is_pipe: bool) -> io::Result<()> {
    let mut lines = Vec::new();
    for record in batch {
        serde_json::to_writer(&mut lines, &Line(record))?;
        lines.push(b'\n');
    }
    stdout.write_all(&lines)?;
    stdout.flush()?;
    // What is still in a pipe is lost if its reader dies, and another member's could overtake it.
    let mut backoff = Duration::from_micros(20);
    while is_pipe && rustix::io::ioctl_fionread(stdout)? > 0 {
        std::thread::sleep(backoff);
        backoff = (backoff * 2).min(Duration::from_millis(10));
    }
    Ok(())
}
