//! Generates the settings reference. Defaults and roles come from reading each service's configuration. Descriptions
//! come from `settings.md`, which must list exactly the settings that are read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use clap_markdown::MarkdownOptions;
use hub_runtime::Settings;

use crate::services::{ProcessConfig, Role};

/// A row is `| NAME | meaning |`, or `| NAME | default | meaning |` if the default is not a constant.
const TEMPLATE: &str = include_str!("settings.md");
const TABLE_HEADER: &str = "| Variable | Default | Read by | Meaning |\n|---|---|---|---|";

#[derive(Default)]
struct SettingUsage {
    default_value: Option<String>,
    role_names: Vec<String>,
}

fn collect_usages(roles: &[Role]) -> BTreeMap<String, SettingUsage> {
    let mut usages = BTreeMap::<_, SettingUsage>::new();
    let mut add_usages = |settings: Settings, reader_name: Option<String>| {
        for (name, default_value) in settings.into_read_defaults() {
            let usage = usages.entry(name).or_default();
            usage.default_value = usage.default_value.take().or(default_value);
            usage.role_names.extend(reader_name.clone());
        }
    };
    for role in roles {
        let settings = Settings::new([]);
        // This fails because required settings are missing, but only after it has read every setting.
        ProcessConfig::from_settings(*role, &settings).ok();
        add_usages(settings, role.to_possible_value().map(|role| role.get_name().to_owned()));
    }
    let settings = Settings::new([]);
    crate::services::read_migration_timeout(&settings);
    add_usages(settings, Some("migrate".into()));
    usages
}

pub fn render_settings() -> anyhow::Result<String> {
    let roles: Vec<_> = Role::value_variants().iter().copied().filter(|role| *role != Role::All).collect();
    let (mut usages, mut lines) = (collect_usages(&roles), Vec::<String>::new());
    for line in TEMPLATE.lines() {
        let Some(row) = line.strip_prefix("| ").filter(|row| row.starts_with("A2A_") || row.starts_with("AWS_")) else {
            lines.push(line.into());
            continue;
        };
        let cells: Vec<_> = row.trim_end_matches(" |").split(" | ").collect();
        let (name, description) = (cells[0], cells[cells.len() - 1]);
        let usage =
            usages.remove(name).with_context(|| format!("{name} is in settings.md, but no service reads it"))?;
        let default_value = if cells.len() == 3 { cells[1] } else { usage.default_value.as_deref().unwrap_or("none") };
        let role_names = if usage.role_names.len() == roles.len() { "all".into() } else { usage.role_names.join(", ") };
        if lines.last().is_some_and(String::is_empty) {
            lines.push(TABLE_HEADER.into());
        }
        lines.push(format!("| `{name}` | {default_value} | {role_names} | {description} |"));
    }
    ensure!(usages.is_empty(), "variables missing from settings.md: {:?}", usages.keys().collect::<BTreeSet<_>>());
    Ok(lines.join("\n"))
}

pub fn render_commands<C: clap::CommandFactory>() -> String {
    clap_markdown::help_markdown_custom::<C>(&MarkdownOptions::new().title("a2a-hub".into()).show_footer(false))
}
