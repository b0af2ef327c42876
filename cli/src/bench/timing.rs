//! Turns a repeatable operation into a median time.

use std::time::{Duration, Instant};

use crate::failure::Result;

const WARM_UP: Duration = Duration::from_millis(100);
const MEASUREMENT: Duration = Duration::from_millis(400);
const SAMPLES: std::ops::RangeInclusive<u128> = 5..=10_000;

/// How many batches to time, and how many operations each holds.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Schedule {
    pub samples: usize,
    pub batch: usize,
}

/// What makes a batch long enough for its fixed costs, such as reading the clock, not to count.
#[derive(Clone, Copy)]
pub struct Batching {
    pub operations: usize,
    pub time: Duration,
}

/// Repeats `run`, which times each batch of a schedule, until first-use costs are past and the
/// batches are long enough. Returns the schedule for the measurement.
pub fn warm_up(
    least: Batching,
    mut run: impl FnMut(Schedule) -> Result<Vec<Duration>>,
) -> Result<Schedule> {
    run(Schedule { samples: 1, batch: 1 })?;
    let mut schedule = Schedule { samples: 1, batch: least.operations };
    let start = Instant::now();
    loop {
        let began = Instant::now();
        let typical = median(run(schedule)?);
        // This includes what is not timed, such as making block lists.
        let sample_cost = began.elapsed() / schedule.samples as u32;
        if typical < least.time {
            schedule.batch *= 2;
        } else if start.elapsed() < WARM_UP {
            schedule.samples *= 2;
        } else {
            let samples = MEASUREMENT.as_nanos() / sample_cost.as_nanos().max(1);
            schedule.samples = samples.clamp(*SAMPLES.start(), *SAMPLES.end()) as usize;
            return Ok(schedule);
        }
    }
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_outliers() {
        let median_of =
            |times: &[u64]| median(times.iter().copied().map(Duration::from_secs).collect());
        assert_eq!(median_of(&[900, 1, 4]).as_secs(), 4);
        assert_eq!(median_of(&[900, 1, 4, 6]).as_secs(), 5);
    }

    #[test]
    fn a_quick_operation_is_batched_even_if_its_first_use_is_slow() {
        let least = Batching { operations: 1, time: Duration::from_micros(20) };
        let mut first = true;
        let schedule = warm_up(least, |Schedule { samples, batch }| {
            std::thread::sleep(WARM_UP / 10);
            let each = if std::mem::take(&mut first) { 1_000_000 } else { 100 };
            Ok(vec![Duration::from_nanos(each * batch as u64); samples])
        });
        assert_eq!(schedule.unwrap().batch, 256);
    }
}
