//! Streams a command's stdout and stderr to the hub.

use std::time::Duration;

use anyhow::{Result, ensure};
use hub_client::Job;
use hub_client::model::{Artifact, Part};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const READ_BUFFER_BYTES: usize = 64 << 10;
const MAX_SUMMARY_BYTES: usize = 64 << 10;
const MAX_STDERR_TAIL_BYTES: usize = 4 << 10;
const MAX_STDERR_TAIL_LINES: usize = 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_TOTAL_PROGRESS_BYTES: usize = 1 << 20;
/// The read timeout after the command exits. A process that left the process group can hold the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A pipe that is read until EOF, or until it is empty after `DRAIN_TIMEOUT` has elapsed since the command exited.
struct Pipe<'a, R> {
    reader: R,
    exit_token: &'a CancellationToken,
    drain_deadline: Option<Instant>,
}

impl<R: AsyncRead + Unpin> Pipe<'_, R> {
    /// Appends the next bytes to `buffer`. Returns false at EOF, on a read error or after the drain deadline.
    async fn read_chunk(&mut self, buffer: &mut Vec<u8>) -> bool {
        buffer.reserve(READ_BUFFER_BYTES);
        let drain_timeout = async {
            self.exit_token.cancelled().await;
            tokio::time::sleep_until(*self.drain_deadline.get_or_insert_with(|| Instant::now() + DRAIN_TIMEOUT)).await;
        };
        tokio::select! {
            biased;
            byte_count = self.reader.read_buf(buffer) => byte_count.is_ok_and(|byte_count| byte_count > 0),
            () = drain_timeout => false,
        }
    }
}

pub struct StdoutCapture {
    max_bytes: usize,
    sent_bytes: usize,
    summary: String,
}

impl StdoutCapture {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, sent_bytes: 0, summary: String::new() }
    }

    fn build_chunk(&self, text: &str) -> Artifact {
        Artifact { append: self.sent_bytes > 0, ..Artifact::named("response", Part::text(text)) }
    }

    pub async fn stream_output(
        &mut self,
        job: &Job,
        reader: impl AsyncRead + Unpin,
        exit_token: &CancellationToken,
    ) -> Result<()> {
        let mut pipe = Pipe { reader, exit_token, drain_deadline: None };
        let (mut pending_bytes, mut is_open) = (Vec::new(), true);
        while is_open {
            is_open = pipe.read_chunk(&mut pending_bytes).await;
            // An incomplete UTF-8 sequence at the end is retained for the next read.
            let incomplete_byte_count = pending_bytes
                .utf8_chunks()
                .last()
                .filter(|_| is_open)
                .map_or(0, |utf8_chunk| utf8_chunk.invalid().len());
            let incomplete_bytes = pending_bytes.split_off(pending_bytes.len() - incomplete_byte_count);
            let text = String::from_utf8_lossy(&pending_bytes);
            let accepted_text = &text[..text.floor_char_boundary(self.max_bytes - self.sent_bytes)];
            if !accepted_text.is_empty() {
                job.artifact(self.build_chunk(accepted_text)).await?;
            }
            self.summary.push_str(
                &accepted_text[..accepted_text.floor_char_boundary(MAX_SUMMARY_BYTES.saturating_sub(self.sent_bytes))],
            );
            self.sent_bytes += accepted_text.len();
            ensure!(
                accepted_text.len() == text.len(),
                "The command's output exceeded the limit of {} bytes.",
                self.max_bytes
            );
            pending_bytes = incomplete_bytes;
        }
        Ok(())
    }

    pub fn summary(&self) -> &str {
        &self.summary
    }

    pub fn build_last_chunk(&self) -> Option<Artifact> {
        (self.sent_bytes > 0).then(|| Artifact { last_chunk: true, ..self.build_chunk("") })
    }
}

/// Sends stderr as rate-limited progress messages. If the buffer overflows, the oldest bytes are dropped.
#[derive(Default)]
pub struct StderrCapture {
    tail_buffer: Vec<u8>,
    /// The number of bytes at the end of `tail_buffer` that have not been sent.
    unsent_bytes: usize,
    sent_bytes: usize,
}

impl StderrCapture {
    pub async fn stream_output(&mut self, job: &Job, reader: impl AsyncRead + Unpin, exit_token: &CancellationToken) {
        let mut pipe = Pipe { reader, exit_token, drain_deadline: None };
        let mut next_progress_at = Instant::now();
        let exit_timeout = async {
            exit_token.cancelled().await;
            tokio::time::sleep(DRAIN_TIMEOUT * 5).await;
        };
        let mut exit_timeout = std::pin::pin!(exit_timeout);
        loop {
            let (previous_length, complete_line_bytes) = (self.tail_buffer.len(), self.count_complete_line_bytes());
            tokio::select! {
                biased;
                () = &mut exit_timeout => break,
                () = tokio::time::sleep_until(next_progress_at), if complete_line_bytes > 0 => {
                    self.send_progress(job, complete_line_bytes).await;
                    next_progress_at = Instant::now() + PROGRESS_INTERVAL;
                }
                is_open = pipe.read_chunk(&mut self.tail_buffer) => {
                    if !is_open {
                        break;
                    }
                    self.unsent_bytes =
                        (self.unsent_bytes + self.tail_buffer.len() - previous_length).min(MAX_STDERR_TAIL_BYTES);
                    self.tail_buffer.drain(..self.tail_buffer.len().saturating_sub(MAX_STDERR_TAIL_BYTES));
                }
            }
        }
        self.send_progress(job, self.unsent_bytes).await;
    }

    fn unsent_tail(&self) -> &[u8] {
        &self.tail_buffer[self.tail_buffer.len() - self.unsent_bytes..]
    }

    /// Returns the length of the complete lines in the unsent bytes.
    fn count_complete_line_bytes(&self) -> usize {
        self.unsent_tail()
            .iter()
            .rposition(|byte| matches!(byte, b'\n' | b'\r'))
            .map_or(0, |line_end_index| line_end_index + 1)
    }

    async fn send_progress(&mut self, job: &Job, byte_count: usize) {
        let text = String::from_utf8_lossy(&self.unsent_tail()[..byte_count]).trim_end().to_owned();
        (self.unsent_bytes, self.sent_bytes) = (self.unsent_bytes - byte_count, self.sent_bytes + text.len() + 100);
        if !text.is_empty() && self.sent_bytes <= MAX_TOTAL_PROGRESS_BYTES {
            job.progress(text).await.ok();
        }
    }

    pub fn format_last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.tail_buffer);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(MAX_STDERR_TAIL_LINES)..].join("\n")
    }
}
