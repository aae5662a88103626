//! The addresses of another service, and the credential for calling it.

use std::net::SocketAddr;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};
use tower::BoxError;
use url::Url;

use super::{
    CONNECT_TIMEOUT, CONNECTION_WINDOW_BYTES, Credential, MAX_FRAME_BYTES, PING_INTERVAL, STREAM_WINDOW_BYTES, Service,
};
use crate::Settings;

const PING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Peer {
    /// Each host name and port, in order of preference.
    pub(super) hosts: Vec<(String, u16)>,
    pub(super) credential: Credential,
    stream_window_bytes: u32,
}

impl Peer {
    pub fn from_settings(settings: &Settings, service: Service) -> Self {
        let (variable, credential) = (service.url_variable(), Credential::from_settings(settings));
        let parse_host = |text: &str| {
            let url = Url::parse(text).map_err(|_| "must be a URL such as http://host:8124")?;
            match (url.scheme(), credential.tls.is_some()) {
                ("http", false) | ("https", true) => Ok((
                    url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
                    url.port_or_known_default().unwrap_or_default(),
                )),
                (_, false) => Err("must start with http://, unless A2A_INTERNAL_TLS_CERT is set"),
                (_, true) => Err("must start with https:// when A2A_INTERNAL_TLS_CERT is set"),
            }
        };
        let hosts: Result<Vec<_>, _> = settings.get_list(&variable).into_iter().map(parse_host).collect();
        let hosts = (hosts.map_err(|description| settings.report_error(&variable, description)).ok())
            .filter(|hosts| !hosts.is_empty())
            .unwrap_or_else(|| vec![("127.0.0.1".into(), service.default_port())]);
        Self { hosts, credential, stream_window_bytes: STREAM_WINDOW_BYTES }
    }

    /// Sets the number of bytes that are buffered for a stream whose reader has stalled.
    pub fn with_stream_window(&self, stream_window_bytes: u32) -> Self {
        Self { stream_window_bytes, ..self.clone() }
    }

    pub(super) async fn open_channel(&self, host_index: usize, address: SocketAddr) -> Result<Channel, BoxError> {
        let endpoint = match &self.credential.tls {
            None => Endpoint::from_shared(format!("http://{address}"))?,
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))?
                .tls_config(tls.build_client_config(&self.hosts[host_index].0)?)?,
        };
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(self.stream_window_bytes)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        Ok(tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await??)
    }
}
