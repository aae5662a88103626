//! Publishes committed changes to a service's other replicas, through a capped Redis stream.
//!
//! Redis only reduces latency. Publishing never blocks: entries are dropped if the queue is full or Redis is
//! unavailable.

mod topology;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use hub_runtime::keys::Key;
use hub_runtime::telemetry::metrics::{self, Store};
use hub_runtime::telemetry::spans::{self, SpanContext};
use hub_runtime::{Lifecycle, Settings};
use opentelemetry::KeyValue;
use redis::streams::{StreamMaxlen, StreamRangeReply, StreamReadOptions, StreamReadReply};
use tokio::sync::mpsc;

use self::topology::{Connection, Topology};

const MAX_STREAM_ENTRIES: usize = 1000;
const MAX_QUEUED_ENTRIES: usize = 256;
/// Shorter than the response timeout.
const READ_BLOCK_TIMEOUT: Duration = Duration::from_secs(1);
const WRITE_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

type Entry = (Vec<u8>, Option<SpanContext>);

/// The Redis connection settings.
#[derive(Clone)]
pub struct Redis {
    topology: Option<Topology>,
    /// Key prefixes that isolate hubs sharing one Redis. There are two while the internal token is being rotated.
    prefixes: Vec<String>,
}

#[derive(Clone)]
pub struct Bus {
    sender: mpsc::Sender<Entry>,
    is_connected: Arc<AtomicBool>,
}

struct StreamClient {
    topology: Topology,
    /// This replica writes to the first stream, and reads all of them. They share a Cluster hash tag.
    streams: Vec<String>,
    /// The field under which this replica writes, so that it can skip its own entries.
    origin: String,
    is_connected: Arc<AtomicBool>,
}

impl Redis {
    pub fn from_settings(settings: &Settings) -> Self {
        const EXPECTED_FORMAT: &str = "a URL such as redis://host:6379, redis+sentinel://host:26379,host:26379/master or redis+cluster://host:6379";
        settings.get_required_text("A2A_REDIS_URL");
        let prefix_key = Key::derive(&settings.get_secrets("A2A_INTERNAL_TOKEN"), "redis prefix");
        let prefixes =
            prefix_key.versions().iter().map(|version| format!("a2a:{}", hex::encode(&version[..6]))).collect();
        Self { topology: settings.parse_value("A2A_REDIS_URL", EXPECTED_FORMAT), prefixes }
    }

    /// Calls `on_message` with each message that another replica publishes on `topic`.
    pub fn subscribe_to_topic<M: prost::Message + Default>(
        &self,
        lifecycle: &Lifecycle,
        topic: &str,
        on_message: impl Fn(M) + Send + Sync + 'static,
    ) -> anyhow::Result<Bus> {
        let (sender, mut queue) = mpsc::channel(MAX_QUEUED_ENTRIES);
        let bus = Bus { sender, is_connected: Arc::default() };
        let client = StreamClient {
            topology: self.topology.clone().context("A2A_REDIS_URL is required")?,
            streams: self.prefixes.iter().map(|prefix| format!("{prefix}:{{{topic}}}")).collect(),
            origin: format!("{:016x}", rand::random::<u64>()),
            is_connected: bus.is_connected.clone(),
        };
        let (labels, observed_bus) = ([KeyValue::new("topic", topic.to_owned())], bus.clone());
        (metrics::get_meter().u64_observable_gauge("a2a.redis.up"))
            .with_description("Whether this replica can read and write the Redis stream")
            .with_callback(move |gauge| gauge.observe(observed_bus.is_connected().into(), &labels))
            .build();
        metrics::record_write_failures(Store::Redis, 0);
        // The task owns a sender, so that `queue` never closes.
        let own_bus = bus.clone();
        lifecycle.spawn_loop("Redis stream", async move {
            let mut last_cause = String::new();
            loop {
                let Err(error) = client.exchange_entries(&mut queue, &on_message).await;
                let cause = error.to_string();
                if own_bus.is_connected.swap(false, Ordering::Relaxed) || cause != last_cause {
                    tracing::warn!(cause, "Redis is unavailable; replicas fall back to polling Postgres");
                    last_cause = cause;
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
                let dropped_count = std::iter::from_fn(|| queue.try_recv().ok()).count();
                metrics::record_write_failures(Store::Redis, dropped_count as u64);
            }
        });
        Ok(bus)
    }
}

impl StreamClient {
    /// A failure of either connection ends both, because a demoted master still serves reads.
    async fn exchange_entries<M: prost::Message + Default>(
        &self,
        queue: &mut mpsc::Receiver<Entry>,
        on_message: &impl Fn(M),
    ) -> anyhow::Result<Infallible> {
        let (mut reader, mut writer) =
            tokio::try_join!(self.topology.open_connection(), self.topology.open_connection())?;
        let mut positions = BTreeMap::new();
        for stream in &self.streams {
            let (last_entry,): (StreamRangeReply,) =
                reader.run_pipeline(redis::pipe().xrevrange_count(stream, "+", "-", 1)).await?;
            positions.insert(stream.clone(), last_entry.ids.into_iter().next().map_or("0".into(), |entry| entry.id));
        }
        tokio::select! {
            result = self.read_entries(&mut reader, positions, on_message) => result,
            result = self.write_entries(&mut writer, queue) => {
                metrics::record_write_failures(Store::Redis, 1);
                result
            }
        }
    }

    async fn read_entries<M: prost::Message + Default>(
        &self,
        connection: &mut Connection,
        mut positions: BTreeMap<String, String>,
        on_message: &impl Fn(M),
    ) -> anyhow::Result<Infallible> {
        let options = StreamReadOptions::default().block(READ_BLOCK_TIMEOUT.as_millis() as usize).count(100);
        loop {
            let (streams, last_ids): (Vec<&String>, Vec<&String>) = positions.iter().unzip();
            let (reply,): (Option<StreamReadReply>,) =
                connection.run_pipeline(redis::pipe().xread_options(&streams, &last_ids, &options)).await?;
            for stream in reply.into_iter().flat_map(|reply| reply.keys) {
                positions.extend(stream.ids.last().map(|entry| (stream.key, entry.id.clone())));
                for (origin, value) in stream.ids.into_iter().flat_map(|entry| entry.map) {
                    if let redis::Value::BulkString(bytes) = value
                        && origin != self.origin
                        && let Ok(message) = M::decode(bytes.as_slice())
                    {
                        on_message(message);
                    }
                }
            }
        }
    }

    async fn write_entries(
        &self,
        connection: &mut Connection,
        queue: &mut mpsc::Receiver<Entry>,
    ) -> anyhow::Result<Infallible> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let span = spans::create_linked_span(entries.iter().flat_map(|(_, span)| span), || {
                tracing::info_span!("XADD", otel.kind = "client", db.system.name = "redis", db.operation.name = "XADD")
            });
            let mut pipeline = redis::pipe();
            if entries.is_empty() {
                // This write has no effect, but a read-only or full server rejects it.
                pipeline.cmd("XADD").arg(format!("{}:probe", self.streams[0])).arg(&["NOMKSTREAM", "*", "", ""]);
            }
            for (entry, _) in entries.drain(..) {
                let max_length = StreamMaxlen::Approx(MAX_STREAM_ENTRIES);
                pipeline.xadd_maxlen(&self.streams[0], max_length, "*", &[(&self.origin, entry)]);
            }
            let result = connection.run_pipeline::<()>(&pipeline).await;
            spans::end_span(&span, [], result.is_err().then_some("unavailable"));
            drop(span);
            result?;
            self.is_connected.store(true, Ordering::Relaxed);
            tokio::time::timeout(WRITE_PROBE_INTERVAL, queue.recv_many(&mut entries, MAX_QUEUED_ENTRIES)).await.ok();
        }
    }
}

impl Bus {
    pub fn publish_message(&self, message: &impl prost::Message) {
        self.sender.try_send((message.encode_to_vec(), spans::get_current_context())).ok();
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected.load(Ordering::Relaxed)
    }
}
