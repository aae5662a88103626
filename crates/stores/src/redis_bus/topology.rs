//! Connects to a single Redis, to the master that Sentinels name, or to a Cluster.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::percent_decode_str;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, FromRedisValue, Pipeline, RedisConnectionInfo, RedisResult, TlsMode,
};

pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Topology {
    Single(ConnectionInfo),
    Sentinel { sentinels: Vec<ConnectionInfo>, master_name: String, master: SentinelNodeConnectionInfo },
    Cluster(Vec<ConnectionInfo>),
}

pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

fn decode_component(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

fn read_sentinel_credentials(query: &str) -> anyhow::Result<RedisConnectionInfo> {
    query.split('&').filter(|pair| !pair.is_empty()).try_fold(RedisConnectionInfo::default(), |credentials, pair| {
        Ok(match pair.split_once('=') {
            Some(("sentinel_username", name)) => credentials.set_username(decode_component(name)),
            Some(("sentinel_password", password)) => credentials.set_password(decode_component(password)),
            _ => bail!("the query must have only sentinel_username and sentinel_password"),
        })
    })
}

impl FromStr for Topology {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        let (scheme, location) = url.split_once("://").unwrap_or_default();
        let Some((scheme, kind @ ("sentinel" | "cluster"))) = scheme.split_once('+') else {
            return Ok(Self::Single(url.parse()?));
        };
        let (location, query) = location.split_once('?').unwrap_or((location, ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |index| index + 1));
        let (master_name, database) = path.split_once('/').unwrap_or((path, ""));
        let parse_node = |host: &str| {
            let has_port = host.rsplit(']').next().is_some_and(|suffix| suffix.contains(':'));
            let default_port = if has_port || kind == "cluster" { "" } else { ":26379" };
            format!("{scheme}://{credentials}{host}{default_port}/{database}").parse()
        };
        let nodes: Vec<ConnectionInfo> = hosts.split(',').map(parse_node).collect::<RedisResult<_>>()?;
        match (kind, master_name) {
            ("cluster", "" | "0") if query.is_empty() => Ok(Self::Cluster(nodes)),
            ("sentinel", master_name) if !master_name.is_empty() => {
                let settings = nodes.first().context("no host")?.redis_settings().clone();
                let master = SentinelNodeConnectionInfo::default().set_redis_connection_info(settings);
                let sentinel_credentials = read_sentinel_credentials(query)?;
                Ok(Self::Sentinel {
                    sentinels: nodes
                        .into_iter()
                        .map(|node| node.set_redis_settings(sentinel_credentials.clone()))
                        .collect(),
                    master_name: decode_component(master_name),
                    master: if scheme == "rediss" { master.set_tls_mode(TlsMode::Secure) } else { master },
                })
            }
            _ => bail!("a Sentinel URL requires a master name, and a Cluster URL has no path or query"),
        }
    }
}

impl Topology {
    pub async fn open_connection(&self) -> anyhow::Result<Connection> {
        let client = match self {
            Self::Single(address) => Client::open(address.clone())?,
            Self::Sentinel { sentinels, master_name, master } => {
                // Each Sentinel is queried concurrently, so that an unresponsive one causes no delay.
                let lookups = sentinels.iter().map(|sentinel| {
                    Box::pin(async {
                        Sentinel::build(vec![sentinel.clone()])?.async_master_for(master_name, Some(master)).await
                    })
                });
                let lookup = tokio::time::timeout(RESPONSE_TIMEOUT, futures::future::select_ok(lookups));
                lookup.await.context("no Sentinel responded")??.0
            }
            Self::Cluster(nodes) => {
                let builder = ClusterClient::builder(nodes.clone()).retries(2).max_retry_wait(500).min_retry_wait(50);
                let client = builder.connection_timeout(RESPONSE_TIMEOUT).response_timeout(RESPONSE_TIMEOUT).build()?;
                return Ok(Connection::Cluster(client.get_async_connection().await?));
            }
        };
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(RESPONSE_TIMEOUT));
        Ok(Connection::Single(client.get_multiplexed_async_connection_with_config(&config).await?))
    }
}

impl Connection {
    /// In a Cluster, all keys of `pipeline` must have the same hash tag.
    pub async fn run_pipeline<T: FromRedisValue>(&mut self, pipeline: &Pipeline) -> RedisResult<T> {
        match self {
            Self::Single(connection) => pipeline.query_async(connection).await,
            Self::Cluster(connection) => pipeline.query_async(connection).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_nodes(nodes: &[ConnectionInfo]) -> Vec<String> {
        nodes.iter().map(|node| format!("{} {:?}", node.addr(), node.redis_settings().password())).collect()
    }

    #[test]
    fn sentinels_have_their_own_credentials_and_default_port() {
        let url = "redis+sentinel://:data@one,two:7000/main/2?sentinel_password=a%26b";
        let Ok(Topology::Sentinel { sentinels, master_name, .. }) = url.parse() else { panic!("expected Sentinel") };
        assert_eq!(describe_nodes(&sentinels), [r#"one:26379 Some("a&b")"#, r#"two:7000 Some("a&b")"#]);
        assert_eq!(master_name, "main");
    }

    #[test]
    fn cluster_nodes_share_the_credentials() {
        let Ok(Topology::Cluster(nodes)) = "redis+cluster://:p@one,two:7000".parse() else {
            panic!("expected Cluster")
        };
        assert_eq!(describe_nodes(&nodes), [r#"one:6379 Some("p")"#, r#"two:7000 Some("p")"#]);
    }

    #[test]
    fn incomplete_urls_are_rejected() {
        for url in
            ["redis+sentinel://one", "redis+sentinel://one/main?x=1", "redis+cluster://one/3", "redis+cluster://"]
        {
            assert!(url.parse::<Topology>().is_err(), "{url}");
        }
    }
}
