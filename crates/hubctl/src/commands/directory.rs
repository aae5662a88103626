//! Agent search.

use anyhow::Result;
use clap::Args;

use super::list::{ListOptions, print_list};
use crate::context::Context;

#[derive(Args)]
pub struct AgentsOptions {
    /// Search terms for names, descriptions, skills and tags
    query: Vec<String>,
    /// List only agents with this skill
    #[arg(long)]
    skill: Option<String>,
    /// List only agents that are online
    #[arg(long = "online")]
    is_online_only: bool,
    /// List your own agents, including revoked ones
    #[arg(long = "mine", conflicts_with_all = ["query", "skill", "is_online_only"])]
    is_owned_only: bool,
    #[command(flatten)]
    list_options: ListOptions<1000>,
}

pub async fn list_agents(
    context: &Context,
    AgentsOptions { query, skill, is_online_only, is_owned_only, list_options }: AgentsOptions,
) -> Result<()> {
    let (client, limit) = (context.load_client()?, list_options.get_limit(&context.output));
    if is_owned_only {
        let columns = [
            ("ID", "id"),
            ("NAME", "name"),
            ("ONLINE", "online"),
            ("REVOKED", "revoked"),
            ("TOKEN EXPIRES", "expiresAt"),
        ];
        return print_list(client.list_first_items("/relay/my/agents", &[], limit).await?, |rows| {
            context.output.print_table(rows, &columns)
        });
    }
    let (search_terms, skill) = (query.join(" "), skill.unwrap_or_default());
    let query_parameters: Vec<_> = [("q", &search_terms[..]), ("skill", &skill)]
        .into_iter()
        .chain(is_online_only.then_some(("online", "true")))
        .collect();
    let columns = [
        ("ID", "id"),
        ("OWNER", "owner"),
        ("ONLINE", "online"),
        ("CAN SEND", "canSend"),
        ("SKILLS", "skills"),
        ("DESCRIPTION", "description"),
    ];
    print_list(client.list_first_items("/relay/agents", &query_parameters, limit).await?, |rows| {
        context.output.print_table(rows, &columns)
    })
}
