//! Calls, failures and latencies for each minute of the last hour.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{CallReport, OTHER, record::micros};

const MAX_CODES: usize = 32;
/// Eight to each doubling, so a percentile is off by 6.25% at most.
const BUCKETS: usize = 256;

#[derive(Default, Clone, Serialize, Deserialize)]
pub(in crate::gateway) struct Minute {
    /// Since 1970.
    pub number: u64,
    pub calls: u64,
    /// By code.
    pub failures: BTreeMap<String, u64>,
    /// Without refusals, which would make every tool look quick.
    latencies: BTreeMap<u8, u64>,
}

impl Minute {
    pub const MICROS: u64 = 60_000_000;
    pub const KEPT: u64 = 60;

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        for (code, count) in &other.failures {
            *self.failures.entry(code.clone()).or_default() += count;
        }
        for (bucket, count) in &other.latencies {
            *self.latencies.entry(*bucket).or_default() += count;
        }
    }

    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    /// In microseconds. None if every call was refused.
    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let mut left = (self.latencies.values().sum::<u64>() * percent).div_ceil(100);
        let (&bucket, _) = self.latencies.iter().find(|&(_, &count)| {
            left = left.saturating_sub(count);
            left == 0
        })?;
        Some(2f64.powi((bucket / 8).into()) * (1.0 + (f64::from(bucket % 8) + 0.5) / 8.0))
    }
}

fn bucket_of(micros: u64) -> usize {
    let micros = micros.clamp(1, u32::MAX.into());
    let doublings = micros.ilog2();
    doublings as usize * 8 + ((micros << 3 >> doublings) & 7) as usize
}

pub(super) struct Minutes {
    earlier: VecDeque<Minute>,
    current: Minute,
    /// The current one's, flat since every call adds to it.
    latencies: [u64; BUCKETS],
}

impl Default for Minutes {
    fn default() -> Self {
        Self { earlier: VecDeque::new(), current: Minute::default(), latencies: [0; BUCKETS] }
    }
}

impl Minutes {
    pub(super) fn add(&mut self, report: &CallReport, end: u64) {
        let number = end / Minute::MICROS;
        // A call that ended just before the turn may come just after. A clock can also be set back.
        if number != self.current.number && number + 1 != self.current.number {
            self.earlier.push_back(self.whole_current());
            self.earlier.retain(|it| it.number < number && it.number + Minute::KEPT > number);
            (self.current, self.latencies) = (Minute { number, ..Minute::default() }, [0; BUCKETS]);
        }
        self.current.calls += 1;
        if report.stats.was_queued {
            self.latencies[bucket_of(micros(report.unheld_time()))] += 1;
        }
        if report.has_failed() {
            let (failures, code) = (&mut self.current.failures, report.code());
            let has_room = failures.len() < MAX_CODES || failures.contains_key(code);
            *failures.entry(if has_room { code } else { OTHER }.into()).or_default() += 1;
        }
    }

    fn whole_current(&self) -> Minute {
        let latencies = (0..=u8::MAX).zip(self.latencies).filter(|it| it.1 > 0).collect();
        Minute { latencies, ..self.current.clone() }
    }

    pub(super) fn all(&self) -> Vec<Minute> {
        self.earlier.iter().cloned().chain([self.whole_current()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_of_several_nodes_is_within_a_bucket_of_the_true_one() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in [1, 2, 10, 1000] {
            let mut times =
                Vec::from_iter((0..count).map(|_| 2f64.powf(random.f64() * 31.0) as u64));
            let mut sum = Minute::default();
            for &time in &times {
                let latencies = [(bucket_of(time) as u8, 1)].into();
                sum.add(&Minute { latencies, ..Minute::default() });
            }
            times.sort();
            for percent in [50, 95, 99] {
                let exact = times[(count * percent as usize).div_ceil(100) - 1] as f64;
                assert!((sum.percentile(percent).unwrap() / exact - 1.0).abs() <= 0.0625);
            }
        }
        assert_eq!(Minute::default().percentile(50), None);
    }
}
