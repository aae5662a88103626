//! Finds the artifact events that later ones have replaced, so that a read of a task can skip them.

use std::collections::HashMap;

use hub_domain::{Event, EventKind, EventSeq};
use hub_model::{Result, define_lenient_struct, json};

/// The minimum number of events between two checkpoints of a task.
pub const CHECKPOINT_INTERVAL: i32 = 256;

/// The inclusive ranges of sequence numbers that contain every artifact event that is not replaced as of `seq`. The
/// last range is unbounded.
#[derive(Default)]
pub struct Checkpoint {
    pub seq: EventSeq,
    /// The number of artifact events in the ranges, up to `seq`.
    pub event_count: i32,
    pub first_seqs: Vec<EventSeq>,
    pub last_seqs: Vec<EventSeq>,
}

define_lenient_struct! {
    struct ChunkHeader {
        artifact_id: String,
        append: bool,
    }
}

/// Whether `events` complete an interval with an event that may replace an artifact.
pub fn may_need_checkpoint(events: &[Event]) -> bool {
    let may_replace =
        |event: &Event| event.kind == EventKind::Artifact && !event.payload.ends_with(b"\"append\":true}");
    events.iter().any(|event| event.seq.0 % CHECKPOINT_INTERVAL == 0) && events.iter().any(may_replace)
}

impl Checkpoint {
    /// The required growth keeps the total cost of a task's checkpoints linear in its events.
    pub fn is_outdated(&self, task_seq: EventSeq) -> bool {
        task_seq.0 - self.seq.0 >= CHECKPOINT_INTERVAL.max(self.event_count / 2)
    }

    /// `events` are the artifact events in this checkpoint's ranges up to `seq`, in order.
    pub fn advance_to(&self, seq: EventSeq, events: &[Event]) -> Result<Self> {
        let headers =
            events.iter().map(|event| json::read_bytes(&event.payload)).collect::<Result<Vec<ChunkHeader>>>()?;
        // An artifact's first event is retained, because it determines the artifact's position.
        let mut bounds = HashMap::new();
        for (index, header) in headers.iter().enumerate() {
            let (_, last_replacement) = bounds.entry(&header.artifact_id).or_insert((index, index));
            if !header.append {
                *last_replacement = index;
            }
        }
        let (mut checkpoint, mut open_range) = (Self { seq, ..Self::default() }, None);
        for (index, (event, header)) in events.iter().zip(&headers).enumerate() {
            let (first_index, last_replacement) = bounds[&header.artifact_id];
            if index != first_index && index < last_replacement && !header.artifact_id.is_empty() {
                open_range = None;
                continue;
            }
            // A new range cannot span two old ranges, because replaced events separate them.
            let old_range_index = self.first_seqs.partition_point(|first_seq| *first_seq <= event.seq);
            if open_range.replace(old_range_index) == Some(old_range_index) {
                checkpoint.last_seqs.pop();
            } else {
                checkpoint.first_seqs.push(event.seq);
            }
            checkpoint.last_seqs.push(event.seq);
            checkpoint.event_count += 1;
        }
        checkpoint.first_seqs.push(seq.next());
        checkpoint.last_seqs.push(EventSeq(i32::MAX));
        Ok(checkpoint)
    }
}

#[cfg(test)]
mod tests {
    use hub_domain::{TaskView, Timestamp};
    use hub_model::State;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn create_event(seq: i32, (id, append): (&str, bool)) -> Event {
        let payload = format!(r#"{{"artifactId":"{id}","parts":[{{"text":"{seq}"}}],"append":{append}}}"#).into();
        let (kind, state, metadata) = (EventKind::Artifact, State::Working, Default::default());
        Event { seq: EventSeq(seq), kind, state, time: Timestamp(0), payload, metadata, is_direct: false }
    }

    fn filter_events(checkpoint: &Checkpoint, events: &[Event]) -> Vec<Event> {
        let ranges = checkpoint.first_seqs.iter().zip(&checkpoint.last_seqs);
        ranges
            .flat_map(|(first, last)| events.iter().filter(move |event| (first..=last).contains(&&event.seq)))
            .cloned()
            .collect()
    }

    #[test]
    fn only_first_and_last_versions_of_a_replaced_artifact_remain() {
        let events: Vec<_> = (1..=100).map(|seq| create_event(seq, ("a", false))).collect();
        let checkpoint = Checkpoint::default().advance_to(EventSeq(100), &events).unwrap();
        assert_eq!(filter_events(&checkpoint, &events), [events[0].clone(), events[99].clone()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn checkpoints_do_not_change_the_artifacts(
            chunks in prop::collection::vec((prop::sample::select(vec!["", "a", "b"]), any::<bool>()), 30),
            first_length in 0..15usize,
            second_length in 15..30usize,
        ) {
            let events: Vec<_> = chunks.into_iter().zip(1..).map(|(chunk, seq)| create_event(seq, chunk)).collect();
            let first_checkpoint = Checkpoint::default().advance_to(EventSeq(first_length as i32), &events[..first_length]).unwrap();
            let remaining_events = filter_events(&first_checkpoint, &events[..second_length]);
            let second_checkpoint = first_checkpoint.advance_to(EventSeq(second_length as i32), &remaining_events).unwrap();
            let merge_artifacts = |events| TaskView { events, ..TaskView::default() }.to_task().unwrap().artifacts;
            prop_assert_eq!(filter_events(&second_checkpoint, &events[..second_length]).len(), second_checkpoint.event_count as usize);
            prop_assert_eq!(merge_artifacts(filter_events(&second_checkpoint, &events)), merge_artifacts(events));
        }
    }
}
