//! How far a partition's timestamps run backwards, from records that are read in a few ascending runs.

/// Records that were read in ascending order of offset.
#[derive(Debug)]
struct Run {
    last_offset: i64,
    min_timestamp: i64,
    max_timestamp: i64,
}

#[derive(Debug, Default)]
pub(super) struct TimestampRegression {
    runs: Vec<Run>,
    within_runs_ms: i64,
}

impl TimestampRegression {
    pub fn add_record(&mut self, offset: i64, timestamp: i64) {
        match self.runs.last_mut() {
            Some(run) if offset >= run.last_offset => {
                run.last_offset = offset;
                run.min_timestamp = run.min_timestamp.min(timestamp);
                run.max_timestamp = run.max_timestamp.max(timestamp);
                self.within_runs_ms = self.within_runs_ms.max(run.max_timestamp.saturating_sub(timestamp));
            }
            _ => self.runs.push(Run { last_offset: offset, min_timestamp: timestamp, max_timestamp: timestamp }),
        }
    }

    /// The largest amount by which a record's timestamp is below that of a record at a lower offset.
    pub fn get_max_regression_ms(&self) -> i64 {
        let cross_run_regressions_ms = self.runs.iter().flat_map(|lower| {
            let higher_runs = self.runs.iter().filter(|higher| higher.last_offset > lower.last_offset);
            higher_runs.map(|higher| lower.max_timestamp.saturating_sub(higher.min_timestamp))
        });
        cross_run_regressions_ms.fold(self.within_runs_ms, i64::max)
    }
}
