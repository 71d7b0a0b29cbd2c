//! Creates the journal's topic, reads it, and appends to it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use super::index::{INDEX_KEY, Index};
use super::record::{Body, ParseError, parse_record};
use super::{Error, JournalProjection, Replay};
use crate::kafka::{Cluster, Code, LogRecord, NewTopic, PartitionLog, RequestMode, Topic};

/// How long an append may take before the journal's topic ID is checked.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The number of records after which a runner appends a new index.
const INDEX_INTERVAL: i64 = 500;
/// Below Kafka's default `max.message.bytes`. It is enough for about 10,000 topics.
const MAX_INDEX_BYTES: usize = 900_000;

/// The migrations that a command reads.
#[derive(Clone)]
pub enum Selection {
    All,
    /// The migrations under `key`, and those that use any of the topics in `names`.
    Related {
        key: String,
        names: BTreeSet<String>,
    },
}

pub struct Journal<State> {
    cluster: Cluster,
    name: String,
    selection: Selection,
    skipped_offsets: BTreeSet<i64>,
    /// `None` until the topic exists.
    log: Option<PartitionLog>,
    /// Its `end_offset` is the next offset to read.
    index: Index,
    last_index_offset: i64,
    /// Whether `index` lacks a record that was skipped or could not be read. Later commands must not trust it then.
    is_index_incomplete: bool,
    projections: BTreeMap<String, JournalProjection<State>>,
    /// While a runner holds this key, an invalid record under another key must not stop it with writes blocked.
    pub(super) claimed_key: Option<String>,
}

impl<State: Replay> Journal<State> {
    /// Changes nothing. A journal that does not exist is empty. `skipped_offsets` are from `--skip-journal-record`.
    pub async fn open(
        cluster: &Cluster,
        name: &str,
        selection: Selection,
        skipped_offsets: &[i64],
    ) -> Result<Self, Error> {
        let mut journal = Self {
            cluster: cluster.clone(),
            name: name.into(),
            selection,
            skipped_offsets: skipped_offsets.iter().copied().collect(),
            log: None,
            index: Index::default(),
            last_index_offset: 0,
            is_index_incomplete: !skipped_offsets.is_empty(),
            projections: BTreeMap::new(),
            claimed_key: None,
        };
        journal.refresh().await?;
        Ok(journal)
    }

    /// Later migrations share the journal, so it has three replicas if there are three brokers.
    pub fn build_new_topic(name: &str, min_replication_factor: u16, broker_count: usize) -> NewTopic {
        let configs = [
            // Compaction would keep a losing claim and drop the winning one.
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
            // One clock times the whole migration, whichever machines run it.
            ("message.timestamp.type", "LogAppendTime"),
        ];
        NewTopic {
            name: name.into(),
            partitions: NonZeroU32::MIN,
            replication_factor: min_replication_factor.max(broker_count.min(3) as u16),
            configs: configs.map(|(key, value)| (key.into(), value.into())).into(),
            replica_assignment: Vec::new(),
        }
    }

    pub fn exists(&self) -> bool {
        self.log.is_some()
    }

    pub async fn create_topic(&mut self, min_replication_factor: u16) -> Result<(), Error> {
        if self.exists() {
            return Ok(());
        }
        let broker_count = self.cluster.describe_cluster().await?.brokers.len();
        let new_topic = Self::build_new_topic(&self.name, min_replication_factor, broker_count);
        match self.cluster.create_topic(&new_topic, RequestMode::Apply).await {
            Err(error) if error.code != Code::TopicAlreadyExists => return Err(error.into()),
            _ => {}
        }
        let topic = self.cluster.wait_for_topic(&self.name).await?;
        self.open_log(topic).await?;
        self.refresh().await
    }

    /// Reads up to the high watermark.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        if !self.exists() {
            let Some(topic) = self.cluster.describe_topic(&self.name).await? else { return Ok(()) };
            self.open_log(topic).await?;
        }
        let end_offset = self.cluster.fetch_high_watermarks(&self.name).await?.get_offset(0);
        if self.index.end_offset == 0 && matches!(self.selection, Selection::Related { .. }) {
            self.load_last_index(end_offset).await?;
            self.load_selected_keys().await?;
        }
        self.read_to(end_offset).await?;
        self.load_selected_keys().await
    }

    pub fn get_projection(&self, key: &str) -> JournalProjection<State> {
        self.projections.get(key).cloned().unwrap_or_default()
    }

    /// The selected migrations, by key.
    pub fn projections(&self) -> &BTreeMap<String, JournalProjection<State>> {
        &self.projections
    }

    async fn open_log(&mut self, topic: Topic) -> Result<(), Error> {
        let (config, log_start_offsets) = futures::try_join!(
            self.cluster.fetch_topic_config(&self.name),
            self.cluster.fetch_log_start_offsets(&self.name)
        )?;
        let is_unlimited = |key| config.get::<i64>(key).is_none_or(|limit| limit < 0);
        let defects = [
            (topic.partitions.len() > 1, "it has several partitions"),
            (config.is_compacted(), "it is compacted"),
            (!is_unlimited("retention.ms") || !is_unlimited("retention.bytes"), "its records expire"),
            (log_start_offsets.get_offset(0) > 0, "its first records have been deleted"),
        ];
        if let Some((_, reason)) = defects.into_iter().find(|(is_present, _)| *is_present) {
            return Err(Error::InvalidTopic { journal: self.name.clone(), reason });
        }
        self.log = Some(PartitionLog::new(&self.cluster, &topic));
        Ok(())
    }

    fn get_log(&mut self) -> Result<&mut PartitionLog, Error> {
        self.log.as_mut().ok_or_else(|| Error::Deleted(self.name.clone()))
    }

    /// The records in `offsets` that are not skipped.
    async fn read_range(&mut self, offsets: Range<i64>) -> Result<Vec<LogRecord>, Error> {
        let mut records = self.get_log()?.read_records(offsets).await?;
        records.retain(|record| !self.skipped_offsets.contains(&record.offset));
        Ok(records)
    }

    /// Searches backwards from `end_offset`. A short journal is cheaper to read whole.
    async fn load_last_index(&mut self, mut end_offset: i64) -> Result<(), Error> {
        while end_offset > INDEX_INTERVAL {
            let start_offset = (end_offset - 2 * INDEX_INTERVAL).max(0);
            let records = self.read_range(start_offset..end_offset).await?;
            if let Some(record) = records.iter().rfind(|record| record.key == INDEX_KEY.as_bytes()) {
                let index = Index::parse(&record.value, record.offset);
                self.index = index.map_err(|error| self.describe_parse_error(error, record.offset))?;
                self.projections.clear();
                break;
            }
            end_offset = start_offset;
        }
        Ok(())
    }

    /// Builds the projection of each selected key that has none, from the indexed records.
    pub(super) async fn load_selected_keys(&mut self) -> Result<(), Error> {
        let Selection::Related { key, names } = &self.selection else { return Ok(()) };
        let keys = BTreeSet::from_iter(self.index.find_keys(names).chain([key]).cloned());
        for key in keys {
            if self.projections.contains_key(&key) {
                continue;
            }
            let mut projection = JournalProjection::default();
            for offsets in self.index.list_ranges(&key) {
                let records = self.read_range(offsets).await?;
                for record in records.iter().filter(|record| record.key == key.as_bytes()) {
                    let result = parse_record(&record.value).and_then(|parsed| {
                        projection
                            .apply_record(&key, parsed, record.offset, record.time_ms)
                            .map_err(ParseError::Invalid)
                    });
                    result.map_err(|error| self.describe_parse_error(error, record.offset))?;
                }
            }
            self.projections.insert(key, projection);
        }
        Ok(())
    }

    /// Cancel safe.
    async fn read_to(&mut self, end_offset: i64) -> Result<(), Error> {
        while self.index.end_offset < end_offset {
            let offsets = self.index.end_offset..end_offset.min(self.index.end_offset + 20 * INDEX_INTERVAL);
            for record in self.read_range(offsets.clone()).await? {
                self.apply_record(&record)?;
            }
            self.index.end_offset = offsets.end;
        }
        Ok(())
    }

    fn apply_record(&mut self, record: &LogRecord) -> Result<(), Error> {
        let key = String::from_utf8_lossy(&record.key);
        let result = match &*key {
            INDEX_KEY => {
                self.last_index_offset = record.offset;
                Index::parse(&record.value, record.offset).map(drop)
            }
            key => self.apply_migration_record(key, record),
        };
        match result {
            Err(error) if self.claimed_key.as_ref().is_none_or(|claimed_key| *claimed_key == key) => {
                Err(self.describe_parse_error(error, record.offset))
            }
            result => {
                self.is_index_incomplete |= result.is_err();
                self.index.end_offset = record.offset + 1;
                Ok(())
            }
        }
    }

    fn apply_migration_record(&mut self, key: &str, record: &LogRecord) -> Result<(), ParseError> {
        let parsed = parse_record::<State>(&record.value);
        let names = match parsed.as_ref().map(|parsed| &parsed.body) {
            Ok(Body::Events(events)) => State::list_names(events),
            _ => Vec::new(),
        };
        self.index.add_record(key, record.offset, names);
        let parsed = parsed?;
        let projection = match self.selection {
            Selection::All => Some(self.projections.entry(key.into()).or_default()),
            Selection::Related { .. } => self.projections.get_mut(key),
        };
        let Some(projection) = projection else { return Ok(()) };
        projection.apply_record(key, parsed, record.offset, record.time_ms).map_err(ParseError::Invalid)
    }

    fn describe_parse_error(&self, error: ParseError, offset: i64) -> Error {
        let journal = self.name.clone();
        match error {
            ParseError::NewerFormat(format) => Error::NewerFormat { journal, offset, format },
            ParseError::Invalid(reason) => Error::ForeignRecord { journal, offset, reason },
        }
    }

    /// Appends a record, and applies it after those that precede it. Fails promptly if the topic has been deleted.
    pub(super) async fn append_record(&mut self, key: &str, value: Vec<u8>) -> Result<(), Error> {
        let (cluster, name, topic_id) = (self.cluster.clone(), self.name.clone(), self.get_log()?.topic_id().clone());
        let is_deleted = async || {
            let topic = cluster.describe_topic(&name).await;
            topic.is_ok_and(|topic| topic.is_none_or(|topic| topic.id != topic_id))
        };
        let wait_for_deletion = async {
            loop {
                tokio::time::sleep(DELETION_CHECK_INTERVAL).await;
                if is_deleted().await {
                    break;
                }
            }
        };
        let append = async {
            let record = self.get_log()?.append_record(key.into(), value).await?;
            // Only a new topic of the same name can reuse an offset.
            if record.offset < self.index.end_offset {
                return Err(Error::Deleted(name.clone()));
            }
            self.read_to(record.offset).await?;
            self.apply_record(&record)
        };
        tokio::select! {
            biased;
            result = append => match result {
                Err(Error::Kafka(_)) if is_deleted().await => Err(Error::Deleted(name.clone())),
                result => result,
            },
            () = wait_for_deletion => Err(Error::Deleted(name.clone())),
        }
    }

    pub(super) fn is_index_due(&self) -> bool {
        !self.is_index_incomplete && self.index.end_offset - self.last_index_offset >= INDEX_INTERVAL
    }

    pub(super) async fn append_index(&mut self) -> Result<(), Error> {
        self.last_index_offset = self.index.end_offset;
        let value = serde_json::to_vec(&self.index).expect("the index has only string keys");
        if value.len() > MAX_INDEX_BYTES { Ok(()) } else { self.append_record(INDEX_KEY, value).await }
    }
}
