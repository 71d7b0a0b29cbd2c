//! Records and their bytes, added up.

use std::iter::Sum;
use std::ops::{AddAssign, Mul};

/// An amount of records. Fractional, since a sample's are scaled up to the topic's.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub records: f64,
    pub bytes: f64,
}

impl Load {
    /// One record of this size.
    pub fn record(bytes: usize) -> Self {
        Self { records: 1.0, bytes: bytes as f64 }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        let mut total = Self::default();
        loads.for_each(|load| total += load);
        total
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { records: self.records * factor, bytes: self.bytes * factor }
    }
}
