//! The options that limit a list, and the notice that it was truncated.

use anyhow::Result;
use clap::Args;
use hub_client::ListPrefix;

use crate::output::Output;

#[derive(Args)]
pub struct ListOptions<const MAX_TABLE_ROWS: usize> {
    #[arg(long, help = format!("The maximum number of items [default: {MAX_TABLE_ROWS}, or all with --json]"))]
    limit: Option<usize>,
    /// List all items
    #[arg(long = "all", conflicts_with = "limit")]
    is_unlimited: bool,
}

impl<const MAX_TABLE_ROWS: usize> ListOptions<MAX_TABLE_ROWS> {
    /// JSON output is limited only by an explicit `--limit`, because scripts do not read the notice on stderr.
    pub fn get_limit(&self, output: &Output) -> usize {
        self.limit.unwrap_or(if self.is_unlimited || output.is_json { usize::MAX } else { MAX_TABLE_ROWS })
    }
}

/// Calls `print_items`, then prints a notice on stderr if the list has more items.
pub fn print_list<T>(list: ListPrefix<T>, print_items: impl FnOnce(&[T]) -> Result<()>) -> Result<()> {
    print_items(&list.items)?;
    if list.has_more {
        eprintln!("Showing the first {}; there are more. Use --all, or a higher --limit.", list.items.len());
    }
    Ok(())
}
