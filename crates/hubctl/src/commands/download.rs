//! Downloads files. A file name from a remote party never overwrites an existing file.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use hub_client::FileNamer;
use serde_json::json;

use crate::context::Context;
use crate::output::sanitize_text;
use crate::task_files::{list_file_parts, save_download, save_part};

#[derive(Args)]
pub struct Options {
    /// A file's id or URL, or a task's id
    id: String,
    /// The output file (`-` for stdout), or the output directory for a task [default: the file's name, in the working
    /// directory]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub async fn download_files(context: &Context, Options { id, output }: Options) -> Result<()> {
    let (client, mut saved_files) = (context.load_client()?, Vec::new());
    if id.starts_with("t-") {
        ensure!(
            output.as_ref().is_none_or(|path| path.as_os_str() != "-"),
            "`-o -` requires a file's id; `hubctl tasks {id}` lists the task's files"
        );
        let (task, output_directory) = (client.task(&id).await?, output.unwrap_or_default());
        ensure!(list_file_parts(&task).next().is_some(), "task {id} has no files");
        std::fs::create_dir_all(&output_directory).with_context(|| output_directory.display().to_string())?;
        let mut namer = FileNamer::new(&output_directory);
        for part in list_file_parts(&task) {
            match save_part(&client, &task, part, &mut namer).await? {
                Some(file) => saved_files.push(file),
                None => {
                    eprintln!(
                        "Not fetched, since it is outside the hub: {}",
                        sanitize_text(part.as_url().unwrap_or_default())
                    )
                }
            }
        }
    } else {
        let download = client.download(client.resolve_file_id(&id).await?.unwrap_or(&id), None).await?;
        let path = match output {
            Some(path) if path.as_os_str() == "-" => {
                return Ok(download.write_to(&mut tokio::io::stdout(), |_| {}).await.map(drop)?);
            }
            Some(device) if device.exists() && !device.is_dir() && !device.is_file() => {
                let mut device = tokio::fs::OpenOptions::new().write(true).open(device).await?;
                return Ok(download.write_to(&mut device, |_| {}).await.map(drop)?);
            }
            Some(path) if !path.is_dir() => path,
            output_directory => {
                FileNamer::new(&output_directory.unwrap_or_default()).assign_unused_path(&download.name)
            }
        };
        let size = save_download(download, &path).await?;
        saved_files.push((path, size));
    }
    let rows: Vec<_> =
        saved_files.iter().map(|(path, size)| json!({"path": path.to_string_lossy(), "size": size})).collect();
    context.output.print_table(&rows, &[("SAVED", "path"), ("BYTES", "size")])
}
