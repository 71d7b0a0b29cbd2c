use std::num::NonZeroU32;

use proptest::prelude::*;

use super::Partitioner::{Crc32, Crc32Masked, Fnv1a, Fnv1aReference, Fnv1aUnsigned, Murmur2, Murmur2Unsigned};
use super::forecast::Forecast;
use super::*;

const DAY_MS: i64 = 86_400_000;

fn to_count(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap()
}

fn order_keys(range: std::ops::Range<u32>) -> impl Iterator<Item = String> {
    range.map(|i| format!("order-{i}"))
}

fn write_keys(
    counter: &mut KeyCounter,
    keys: impl IntoIterator<Item = String>,
    partitioner: Partitioner,
    count: u32,
    time: i64,
) {
    for key in keys {
        let key = Some(key.as_bytes());
        counter.add_record(key, partitioner.partition(key, to_count(count)).unwrap(), 0, time, 100);
    }
}

fn count_keys(keys: impl IntoIterator<Item = String>, partitioner: Partitioner, count: u32) -> KeyStats {
    let mut counter = KeyCounter::default();
    write_keys(&mut counter, keys, partitioner, count, 0);
    counter.finish(|_| 1.0)
}

fn forecast_keys(keys: impl IntoIterator<Item = String>, partitioner: Partitioner, from: u32, to: u32) -> Forecast {
    KeyDistribution::new(&count_keys(keys, partitioner, from), &[partitioner], to_count(from))
        .unwrap()
        .compute_forecast(to_count(to))
}

fn tenant_keys() -> impl Iterator<Item = String> {
    [("bigcorp", 80), ("shop-a", 10), ("shop-b", 10)].into_iter().flat_map(|(key, times)| vec![key.to_owned(); times])
}

#[test]
fn forecasts_match_known_distributions() {
    assert_eq!(forecast_keys(tenant_keys(), Crc32, 1, 4).list_record_counts(), [10, 80, 10, 0]);
    assert_eq!(forecast_keys(tenant_keys(), Murmur2, 1, 4).list_record_counts(), [0, 20, 80, 0]);
    assert_eq!(forecast_keys(order_keys(0..100), Crc32, 1, 4).list_record_counts(), [24, 26, 24, 26]);
    assert_eq!(forecast_keys(order_keys(0..100), Murmur2, 1, 4).list_record_counts(), [25, 24, 26, 25]);
    assert_eq!(forecast_keys(order_keys(0..20), Crc32, 4, 8).moved_keys, 10);
    assert_eq!(forecast_keys(order_keys(0..20), Murmur2, 4, 8).moved_keys, 8);
}

#[test]
fn no_count_helps_a_hot_key() {
    let keys = count_keys(tenant_keys(), Murmur2, 4);
    assert_eq!(
        KeyDistribution::new(&keys, &[Murmur2], to_count(4)).unwrap().find_smallest_count(0.25),
        CountSearchResult::HotKey(0.8)
    );
}

#[test]
fn twelve_keys_do_not_fill_twelve_partitions() {
    let keys = count_keys((0..12).map(|i| format!("antenna-{i}")), Murmur2, 64);
    let distribution = KeyDistribution::new(&keys, &[Murmur2], to_count(64)).unwrap();
    let forecast_at_twelve = distribution.compute_forecast(to_count(12));
    assert!(forecast_at_twelve.count_empty_partitions() > 0 && forecast_at_twelve.busiest_share() * 216.0 >= 36.0);
    let CountSearchResult::At(count) = distribution.find_smallest_count(18.0 / 216.0) else { panic!("no fit") };
    assert_eq!(distribution.compute_forecast(count).keys.iter().max(), Some(&1));
    assert!(
        (1..count.get()).all(|fewer| !distribution.compute_forecast(to_count(fewer)).is_within_share(18.0 / 216.0))
    );
}

#[test]
fn null_and_empty_keys_are_no_evidence() {
    let mut counter = KeyCounter::default();
    for i in 0..1000 {
        counter.add_record(None, i % 8, 0, 0, 1);
        counter.add_record(Some(&[]), i % 7, 0, 0, 1);
    }
    write_keys(&mut counter, order_keys(0..50), Crc32, 8, 0);
    let keys = counter.finish(|_| 1.0);
    assert_eq!(Detection::detect(&keys, to_count(8)).name(), "crc32");
    assert_eq!((keys.count_distinct(), keys.split_count()), (50, 0));
}

#[test]
fn a_grown_topic_is_recognised_with_or_without_later_writes() {
    for counts in [&[3][..], &[3, 64], &[3, 12, 64]] {
        let mut counter = KeyCounter::default();
        for (time, count) in (0..).zip(counts) {
            write_keys(&mut counter, order_keys(0..12), Murmur2, *count, time);
        }
        let keys = counter.finish(|_| 1.0);
        let detection = Detection::detect(&keys, to_count(64));
        assert_eq!(detection.select_partitioner(&keys, to_count(12)), Ok(Some(Murmur2)));
        assert_eq!(detection.earlier_counts, counts.strip_suffix(&[64]).unwrap_or(counts));
        assert_eq!(keys.split_count() > 0, counts.len() > 1);
    }
}

#[test]
fn two_partitioners_are_mixed_until_one_is_unused_for_a_day() {
    for (later, expected) in
        [(DAY_MS / 2, Err(PartitionerUnknown::Mixed(vec![Murmur2, Crc32]))), (2 * DAY_MS, Ok(Some(Murmur2)))]
    {
        let mut counter = KeyCounter::default();
        write_keys(&mut counter, order_keys(0..40), Crc32, 16, 0);
        write_keys(&mut counter, order_keys(40..80), Murmur2, 16, later);
        let keys = counter.finish(|_| 1.0);
        assert_eq!(Detection::detect(&keys, to_count(16)).select_partitioner(&keys, to_count(4)), expected);
    }
}

#[test]
fn one_partition_leaves_the_partitioner_unknown() {
    let keys = count_keys(order_keys(0..50), Fnv1a, 1);
    let detection = Detection::detect(&keys, to_count(1));
    assert_eq!(detection.name(), "unknown");
    assert!(matches!(detection.select_partitioner(&keys, to_count(4)), Err(PartitionerUnknown::Ambiguous(_))));
}

#[test]
fn a_full_counter_still_estimates_keys_and_finds_the_hot_key() {
    let mut counter = KeyCounter::with_capacity(40_000);
    write_keys(&mut counter, order_keys(0..150_000), Crc32, 8, 0);
    write_keys(&mut counter, vec!["late and hot".to_owned(); 5000], Crc32, 8, 0);
    let keys = counter.finish(|_| 1.0);
    assert_eq!((&*keys.entries[0].label, keys.entries[0].load.records), (&b"late and hot"[..], 5000.0));
    assert!(keys.is_subsampled && keys.count_distinct().abs_diff(150_001) < 3000);
}

#[test]
fn sign_handling_is_ambiguous_at_a_power_of_two_count() {
    for variants in [[Murmur2, Murmur2Unsigned], [Crc32, Crc32Masked], [Fnv1aReference, Fnv1aUnsigned]] {
        for partitioner in variants {
            let detect = |count, at| {
                let keys = count_keys(order_keys(0..200), partitioner, count);
                Detection::detect(&keys, to_count(count)).select_partitioner(&keys, to_count(at))
            };
            assert_eq!(detect(8, 12), Err(PartitionerUnknown::SignHidden(variants.into())));
            assert_eq!(detect(8, 32), Ok(Some(variants[0])));
            assert_eq!(detect(12, 8), Ok(Some(partitioner)));
        }
    }
}

#[test]
fn modulo_must_divide_the_earlier_counts_too() {
    let mut counter = KeyCounter::default();
    write_keys(&mut counter, order_keys(0..100), Murmur2, 6, 0);
    write_keys(&mut counter, order_keys(100..200), Murmur2, 12, 1);
    let keys = counter.finish(|_| 1.0);
    let detection = Detection::detect(&keys, to_count(12));
    assert_eq!([3, 4, 5].map(|at| detection.supports_modulo(&keys, to_count(at))), [true, false, false]);
}

#[test]
fn growth_confirms_the_timestamp_order_only_if_the_clocks_agree() {
    // The timestamps of an unkeyed record at offset 0, of the keys before the growth, and of those after it.
    for (unkeyed, before, after, expected) in
        [(0, 10, 20, true), (0, 20, 10, false), (0, 10, 10, false), (30, 10, 20, false)]
    {
        let mut counter = KeyCounter::default();
        for (offset, count, timestamp) in [(1, 3, before), (2, 12, after)] {
            for key in order_keys(0..100) {
                let key = Some(key.as_bytes());
                counter.add_record(key, Murmur2.partition(key, to_count(count)).unwrap(), offset, timestamp, 1);
            }
        }
        counter.add_record(None, 0, 0, unkeyed, 1);
        let keys = counter.finish(|_| 1.0);
        assert_eq!(
            Detection::detect(&keys, to_count(12)).confirms_timestamp_order(&keys),
            expected,
            "{unkeyed} {before} {after}"
        );
    }
}

#[test]
fn a_hashed_empty_key_is_not_copied_as_unkeyed() {
    let keys = count_keys([String::new()], Murmur2, 5);
    assert!(matches!(
        Detection::detect(&keys, to_count(5)).select_partitioner(&keys, to_count(12)),
        Err(PartitionerUnknown::EmptyKey(_))
    ));
}

proptest! {
    #![proptest_config(crate::testing::seeded_config())]

    /// Detection may be inconclusive, but it must never choose wrongly.
    #[test]
    fn detected_partitioner_agrees_with_the_producer(
        partitioner in prop::sample::select(&Partitioner::ALL[..]),
        names in prop::collection::btree_set("[a-z0-9]{1,12}", 1..60),
        earlier in 1..20_u32, growth in 0..60_u32, at in 1..40_u32,
    ) {
        let mut counter = KeyCounter::default();
        write_keys(&mut counter, names.clone(), partitioner, earlier, 0);
        write_keys(&mut counter, names.clone(), partitioner, earlier + growth, 1);
        let keys = counter.finish(|_| 1.0);
        match Detection::detect(&keys, to_count(earlier + growth)).select_partitioner(&keys, to_count(at)) {
            Ok(chosen) => for key in names.iter().map(|name| Some(name.as_bytes())) {
                prop_assert_eq!(chosen.unwrap().partition(key, to_count(at)), partitioner.partition(key, to_count(at)));
            },
            Err(PartitionerUnknown::SignHidden(candidates)) => prop_assert!(candidates.contains(&partitioner)),
            Err(error) => prop_assert!(names.len() < 30 || earlier + growth <= 2, "{error}"),
        }
    }

    #[test]
    fn round_robin_keys_match_no_partitioner(keys in 40..200_u32, count in 3..64_u32) {
        let mut counter = KeyCounter::default();
        for (i, key) in (0..).zip(order_keys(0..keys)) {
            counter.add_record(Some(key.as_bytes()), i % count.cast_signed(), 0, i.into(), 1);
        }
        prop_assert_eq!(Detection::detect(&counter.finish(|_| 1.0), to_count(count)).result, DetectionResult::Unknown);
    }

    #[test]
    fn a_forecast_counts_every_record_once(keys in 0..200_u32, from in 1..50_u32, to in 1..50_u32) {
        let forecast = forecast_keys(order_keys(0..keys), Murmur2, from, to);
        prop_assert_eq!(forecast.list_record_counts().iter().sum::<u64>(), u64::from(keys));
        prop_assert!(from != to || forecast.moved_keys == 0);
    }
}
