//! Previews an agent card.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use hub_client::model::card::{Card, Endpoints};
use hub_client::model::card_warnings::list_card_warnings;
use hub_client::model::{Dialect, Json};

use crate::context::Context;
use crate::output;
use crate::registration::read_card_file;

#[derive(Args)]
pub struct PreviewOptions {
    file: PathBuf,
    /// The A2A protocol version of the output
    #[arg(long, default_value = "1.0", value_parser = ["1.0", "0.3"])]
    protocol: String,
    /// The agent's id, for the card's URLs
    #[arg(long, default_value = "my-agent")]
    id: String,
}

pub fn preview_card(context: &Context, PreviewOptions { file, protocol, id }: PreviewOptions) -> Result<()> {
    let card =
        Card::read("card", Json::of(&read_card_file(&file)?).text()).with_context(|| file.display().to_string())?;
    let source = hub_client::model::json::read_bytes(&std::fs::read(&file)?)?;
    crate::registration::print_warnings(&serde_json::json!({"warnings": list_card_warnings("card", &card, source)}));
    let dialect = if protocol == "0.3" { Dialect::V03 } else { Dialect::V1 };
    output::print_line(format!("{:#}", card.to_json(&id, &Endpoints::new(context.hub.url(), &id, false), dialect)))
}
