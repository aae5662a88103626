//! Sends a task and streams its response to stdout.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use hub_client::model::{ArtifactUpdate, Content, Event, Json, Message, Object, Part, SendOptions, State, Task, json};
use hub_client::{Client, Outgoing};

use crate::context::Context;
use crate::exit::{ExitError, ExitStatus};
use crate::output::{self, sanitize_text};

#[derive(Args)]
pub struct Options {
    /// The agent's id
    to: String,
    /// The message text; read from stdin if omitted or `-`
    text: Option<String>,
    /// Attach a file; may be repeated
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The channel to use: its id, or a private name
    #[arg(long)]
    context: Option<String>,
    /// Send a follow-up message to this task
    #[arg(long)]
    task: Option<String>,
    /// The skill to use
    #[arg(long)]
    skill: Option<String>,
    /// A JSON object for the agent
    #[arg(long, value_name = "JSON", value_parser = |text: &str| json::read_bytes::<Object>(text.as_bytes()))]
    metadata: Option<Object>,
    /// Request the extension with this URI; may be repeated
    #[arg(long = "extension", value_name = "URI")]
    extensions: Vec<String>,
    /// A media type that you accept as output; may be repeated
    #[arg(long = "accept", value_name = "TYPE")]
    accepted_output_modes: Vec<String>,
    /// Fail the task after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = crate::args::parse_seconds)]
    timeout: Option<Duration>,
    /// Make the task a child of this task, which the acting agent is executing
    #[arg(long, value_name = "TASK")]
    parent: Option<String>,
    /// Let the task continue after its parent is canceled or fails
    #[arg(long, requires = "parent")]
    detached: bool,
    /// The limit on levels of delegation below the task
    #[arg(long, value_name = "N")]
    max_depth: Option<i64>,
    /// The limit on the size of the task's subtree, including the task
    #[arg(long, value_name = "N")]
    max_tasks: Option<i64>,
    /// Deliver the task at this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// Print the task's id as soon as it is stored
    #[arg(long)]
    no_wait: bool,
}

pub async fn upload_attachment(client: &Client, file: &Path) -> Result<Part> {
    let progress_bar =
        output::create_progress_bar(&file.display().to_string(), file.metadata().map_or(0, |metadata| metadata.len()));
    let callback_progress_bar = progress_bar.clone();
    let part = client.upload(file, move |sent_bytes| callback_progress_bar.set_position(sent_bytes)).await;
    progress_bar.finish_and_clear();
    Ok(part?)
}

/// Prints each part once, even if a snapshot repeats it after a reconnection.
#[derive(Default)]
struct Printer {
    /// The number of parts already printed, by artifact id.
    printed_part_counts: HashMap<String, usize>,
    /// The source id of the text that was printed last.
    last_source_id: Option<String>,
    needs_newline: bool,
}

impl Printer {
    fn write_text(&mut self, source_id: &str, text: &str) -> Result<()> {
        if self.last_source_id.as_deref() != Some(source_id) {
            self.end_line()?;
        }
        if !text.is_empty() {
            (self.last_source_id, self.needs_newline) = (Some(source_id.into()), !text.ends_with('\n'));
        }
        output::print_text(text)
    }

    fn end_line(&mut self) -> Result<()> {
        if std::mem::take(&mut self.needs_newline) { output::print_text("\n") } else { Ok(()) }
    }

    fn print_part(&mut self, task: &Task, source_id: &str, part: &Part) -> Result<()> {
        match &part.content {
            Content::Text(text) => self.write_text(source_id, text),
            Content::Data(data) => self.write_text(source_id, &format!("{}\n", data.text())),
            Content::Raw(_) | Content::Url(_) => {
                eprintln!("file: {} (hubctl download {})", sanitize_text(&part.filename), task.id);
                Ok(())
            }
        }
    }

    fn print_event(&mut self, task: &Task, event: &Event) -> Result<()> {
        match event {
            Event::Task(_) => {
                for artifact in &task.artifacts {
                    let printed_count = self
                        .printed_part_counts
                        .insert(artifact.artifact_id.clone(), artifact.parts.len())
                        .unwrap_or(0);
                    artifact
                        .parts
                        .iter()
                        .skip(printed_count)
                        .try_for_each(|part| self.print_part(task, &artifact.artifact_id, part))?;
                }
            }
            Event::Artifact(ArtifactUpdate { artifact, append, .. }) => {
                if !append && self.printed_part_counts.remove(&artifact.artifact_id).is_some() {
                    self.end_line()?;
                }
                *self.printed_part_counts.entry(artifact.artifact_id.clone()).or_default() += artifact.parts.len();
                artifact.parts.iter().try_for_each(|part| self.print_part(task, &artifact.artifact_id, part))?;
            }
            Event::Status(update) if update.status.state == State::Working => {
                update.status.message.iter().for_each(|message| eprintln!("{}", sanitize_text(&message.render_text())));
            }
            _ => {}
        }
        Ok(())
    }

    fn print_final_status(&mut self, task: &Task) -> Result<()> {
        let state = task.status.state;
        if state.is_interrupted() || (state == State::Completed && self.last_source_id.is_none()) {
            let parts = task.status.message.iter().flat_map(|message| &message.parts);
            parts.enumerate().try_for_each(|(index, part)| self.print_part(task, &format!("\0{index}"), part))?;
        }
        self.end_line()
    }
}

pub async fn send_task(context: &Context, options: Options) -> Result<()> {
    let client = context.load_client()?;
    let text = match options.text.filter(|text| text != "-") {
        Some(text) => text,
        None => std::io::read_to_string(std::io::stdin()).context("stdin is not UTF-8 text; send it with --file")?,
    };
    let mut outgoing_message = Outgoing::new(&options.to, text);
    outgoing_message.metadata.extend(options.metadata.unwrap_or_default().into_iter().filter(|(key, _)| key != "to"));
    outgoing_message.metadata.extend(options.skill.map(|skill| ("skill".into(), Json::of(&skill))));
    outgoing_message
        .metadata
        .extend(options.timeout.map(|timeout| ("timeoutSeconds".into(), Json::of(&timeout.as_secs_f64()))));
    (outgoing_message.message.context_id, outgoing_message.message.task_id) =
        (options.context.unwrap_or_default(), options.task.clone().unwrap_or_default());
    (outgoing_message.extensions, outgoing_message.accepted_output_modes) =
        (options.extensions, options.accepted_output_modes);
    outgoing_message.options = SendOptions {
        parent_task_id: options.parent.unwrap_or_default(),
        detached: options.detached,
        max_depth: json::Integer(options.max_depth),
        max_tasks: json::Integer(options.max_tasks),
        not_before: options.not_before.unwrap_or_default(),
        ..SendOptions::default()
    };
    for file in &options.files {
        outgoing_message.message.parts.push(upload_attachment(&client, file).await?);
    }
    if options.no_wait {
        let task = client.submit(&outgoing_message).await?;
        return context.output.print_result(&task, &task.id);
    }

    let (mut printer, mut print_result) = (Printer::default(), Ok(()));
    if let Some(id) = &options.task {
        // Skips the parts that the task produced before this follow-up.
        printer.printed_part_counts = client
            .task(id)
            .await?
            .artifacts
            .into_iter()
            .map(|artifact| (artifact.artifact_id, artifact.parts.len()))
            .collect();
    }
    let on_event = |task: &Task, event: &Event| {
        if !context.output.is_json && print_result.is_ok() {
            print_result = printer.print_event(task, event);
        }
    };
    let task = client.ask_with(&outgoing_message, on_event).await?;
    print_result?;
    if context.output.is_json {
        context.output.print_result(&task, "")?
    } else {
        printer.print_final_status(&task)?
    }
    let (id, reason) =
        (&task.id, task.status.message.as_ref().map(Message::render_text).unwrap_or("no reason was given".into()));
    match task.status.state {
        State::Completed => Ok(()),
        state if state.is_interrupted() => Err(ExitError(
            ExitStatus::InputRequired,
            format!("the task is {state}. Answer with: hubctl send {} --task {id} TEXT", options.to),
        )
        .into()),
        state => Err(ExitError(ExitStatus::NotCompleted, format!("task {id} is {state}: {reason}")).into()),
    }
}
