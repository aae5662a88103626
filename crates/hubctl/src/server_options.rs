//! The options for an A2A server, shared by `hubctl agent --forward` and `hubctl register --remote`.

use clap::Args;
use hub_forwarder::ServerCredential;
use url::Url;

use crate::context::read_env_variable;

#[derive(Args)]
pub struct ServerOptions {
    /// Send A2A_SERVER_TOKEN to the server as the value of this header, instead of as a bearer token
    #[arg(long, value_name = "NAME", requires = "server_url")]
    server_token_header: Option<String>,
    /// Pass URL parts that are not hub files to the server, which may then fetch them
    #[arg(long, requires = "server_url")]
    pub allow_urls: bool,
}

impl ServerOptions {
    pub fn read_credential(&self) -> ServerCredential {
        let (token, header_name) = (read_env_variable("A2A_SERVER_TOKEN"), self.server_token_header.clone());
        ServerCredential { token: token.unwrap_or_default(), header_name: header_name.unwrap_or_default() }
    }
}

/// Parses a URL. The scheme defaults to `http`, as in `localhost:9999`.
pub fn parse_server_url(text: &str) -> Result<Url, url::ParseError> {
    if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
}
