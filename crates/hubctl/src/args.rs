//! Options and value parsers that several commands share.

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "For every command")]
pub struct GlobalOptions {
    /// The hub's URL [default: http://127.0.0.1:8123]
    #[arg(long, global = true, env = "A2A_HUB_URL", value_name = "URL")]
    pub hub: Option<String>,
    /// The stored agent to act as [default: the last one registered]
    #[arg(long = "as", global = true, env = "A2A_AGENT", value_name = "AGENT")]
    pub acting_agent: Option<String>,
    /// Print JSON, for scripts
    #[arg(long = "json", global = true)]
    pub is_json: bool,
}

pub fn parse_seconds(text: &str) -> Result<std::time::Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds < 1e10);
    seconds.map(std::time::Duration::from_secs_f64).ok_or_else(|| "must be a number of seconds above 0".into())
}
