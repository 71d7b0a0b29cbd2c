//! Progress as Prometheus metrics, served over HTTP while a command runs.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use tiny_http::{Header, Response, Server};

use crate::merge;
use crate::migration::{Progress, ProgressListener};

const CONTENT_TYPE: &str = "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8";

type FloatGauge = Gauge<f64, AtomicU64>;
type LabelledMetric<M> = Family<[(&'static str, String); 1], M>;

/// The metrics of one command. Scrapes are served on a separate thread.
pub struct MetricsEndpoint {
    registry: Arc<Mutex<Registry>>,
    pub address: SocketAddr,
}

impl MetricsEndpoint {
    /// Every metric has `labels`.
    pub fn serve(address: &str, labels: &[(&'static str, &str)]) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        let address = listener.local_addr()?;
        let server = Server::from_listener(listener, None).map_err(io::Error::other)?;
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.to_owned().into()));
        let registry = Arc::new(Mutex::new(Registry::with_prefix_and_labels("cutover", labels)));
        let scraped = Arc::clone(&registry);
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let mut text = String::new();
                let found =
                    request.url().split('?').next() == Some("/metrics") && encode(&mut text, &scraped.lock()).is_ok();
                let response = match CONTENT_TYPE.parse::<Header>() {
                    Ok(header) if found => Response::from_string(text).with_header(header),
                    _ => Response::from_string("see /metrics\n").with_status_code(404),
                };
                // A scraper's disconnection must not affect the migration.
                let _ = request.respond(response);
            }
        });
        Ok(Self { registry, address })
    }

    fn register_metric<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.registry.lock().register(name, help, metric.clone());
        metric
    }
}

/// Records a run's metrics, and forwards every event to the inner listener.
pub struct MetricsListener<'a> {
    inner: &'a dyn ProgressListener,
    step: LabelledMetric<Gauge>,
    step_number: FloatGauge,
    steps: FloatGauge,
    writes_blocked: FloatGauge,
    lag: FloatGauge,
    copied: FloatGauge,
    copy_remaining: FloatGauge,
    copy_rate: FloatGauge,
    copy_time_left: FloatGauge,
}

impl<'a> MetricsListener<'a> {
    pub fn new(endpoint: &MetricsEndpoint, inner: &'a dyn ProgressListener) -> Self {
        let listener = Self {
            inner,
            step: endpoint.register_metric("step", "1, with the running step as its label"),
            step_number: endpoint
                .register_metric("step_number", "The running step's position in the step list, from 1"),
            steps: endpoint.register_metric("steps", "The length of that list"),
            writes_blocked: endpoint.register_metric("writes_blocked", "1 during the pause"),
            lag: endpoint.register_metric("lag_offsets", "Total lag of the groups being drained, in offsets"),
            copied: endpoint.register_metric("copied_records", "Records that the latest copy has written"),
            copy_remaining: endpoint
                .register_metric("copy_remaining_records", "Records left in the copy's current round"),
            copy_rate: endpoint.register_metric("copy_bytes_per_second", "The copy's rate, uncompressed"),
            copy_time_left: endpoint.register_metric("copy_time_left_seconds", "Until the copy's current round ends"),
        };
        // A run may resume inside the pause.
        listener.writes_blocked.set(f64::NAN);
        listener.reset_step_metrics();
        listener
    }

    /// NaN is Prometheus's "unknown": outside `drain` the lag is not measured, which is not 0.
    fn reset_step_metrics(&self) {
        self.lag.set(f64::NAN);
        self.copy_rate.set(0.0);
        self.copy_remaining.set(0.0);
        self.copy_time_left.set(f64::NAN);
    }
}

impl ProgressListener for MetricsListener<'_> {
    fn report_progress(&self, progress: Progress) {
        match &progress {
            Progress::StepStarted { step, number, total, .. } => {
                // A step that failed or was aborted emits no `StepCompleted` event.
                self.step.clear();
                self.step_number.set(*number as f64);
                self.steps.set(total.unwrap_or(*number + 1) as f64);
                self.reset_step_metrics();
                // Set last, so that no scrape shows it with another step's metrics.
                self.step.get_or_create(&[("step", step.to_string())]).set(1);
            }
            Progress::StepCompleted { .. } => self.reset_step_metrics(),
            Progress::WritesBlocked(blocked) => drop(self.writes_blocked.set((*blocked).into())),
            Progress::Lag(offsets) => drop(self.lag.set(*offsets as f64)),
            Progress::Copying(copying) => {
                self.copied.set(copying.records as f64);
                self.copy_remaining.set(copying.remaining as f64);
                self.copy_rate.set(copying.rate as f64);
                self.copy_time_left.set(copying.time_left.map_or(f64::NAN, |left| left.as_secs_f64()));
            }
            Progress::WaitingForLease(_) | Progress::Rehearsing | Progress::Waiting(_) | Progress::Note(_) => {}
        }
        self.inner.report_progress(progress);
    }

    fn confirm_manual_step(&self, instruction: &str) -> Option<BoxFuture<'static, bool>> {
        self.inner.confirm_manual_step(instruction)
    }
}

/// The metrics of one member of a merged consumer group.
pub struct MergeMetrics {
    delivered: LabelledMetric<Counter>,
    partitions: LabelledMetric<FloatGauge>,
    lag: LabelledMetric<FloatGauge>,
    waiting_for: FloatGauge,
    open_transactions: FloatGauge,
    old_retired: Gauge,
    keys_overlapping: FloatGauge,
    expired: FloatGauge,
}

impl MergeMetrics {
    pub fn new(endpoint: &MetricsEndpoint) -> Self {
        Self {
            delivered: endpoint.register_metric("merge_delivered_records", "Records that this member has delivered"),
            partitions: endpoint.register_metric("merge_partitions", "Partitions that this member holds"),
            lag: endpoint.register_metric("merge_lag_offsets", "The whole group's lag, in offsets"),
            waiting_for: endpoint
                .register_metric("merge_waiting_partitions", "Old partitions that new records are waiting for"),
            open_transactions: endpoint
                .register_metric("merge_open_transactions", "Old partitions with an open transaction"),
            old_retired: endpoint.register_metric("merge_old_retired", "1 once the old topic is deleted"),
            keys_overlapping: endpoint
                .register_metric("merge_overlapping_keys", "Keys written to the old topic after the new"),
            expired: endpoint
                .register_metric("merge_expired_offsets", "Offsets that Kafka deleted before they were read"),
        }
    }

    pub fn record_progress(&self, progress: &merge::Progress) {
        let sides = [
            ("old", progress.old_delivered, progress.old_partitions, progress.old_lag),
            ("new", progress.new_delivered, progress.new_partitions, progress.new_lag),
        ];
        for (side, delivered, partitions, lag) in sides {
            let side = [("side", side.to_owned())];
            let counter = self.delivered.get_or_create(&side);
            counter.inc_by(delivered - counter.get());
            self.partitions.get_or_create(&side).set(partitions as f64);
            self.lag.get_or_create(&side).set(if progress.connection_error.is_some() { f64::NAN } else { lag as f64 });
        }
        self.waiting_for.set(progress.waiting_for.len() as f64);
        self.open_transactions.set(progress.open_transactions.len() as f64);
        self.old_retired.set(progress.old_retired.into());
    }

    pub fn show_boundary(&self, boundary: &merge::Boundary) {
        self.keys_overlapping.set(boundary.keys_overlapping as f64);
        self.expired.set(boundary.expired_offsets as f64);
    }
}
