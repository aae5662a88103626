//! The `artifact_checkpoint` table.

use hub_domain::{EventSeq, TaskId};
use hub_model::Result;
use hub_stores::{Db, Sql, read_row};

use crate::domain::checkpoint::Checkpoint;

pub async fn load_checkpoint(db: &Db, task: TaskId) -> Result<Checkpoint> {
    let row = db.query_opt("SELECT * FROM artifact_checkpoint WHERE task = $1", &[&task]).await?;
    Ok(row.map(|row| read_row!(row => Checkpoint { seq, event_count, first_seqs, last_seqs })).unwrap_or_default())
}

/// Does nothing if the task is deleted, or if its checkpoint is no longer the one at `previous_seq`.
pub async fn store_checkpoint(db: &Db, task: TaskId, previous_seq: EventSeq, checkpoint: &Checkpoint) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO artifact_checkpoint AS stored
        SELECT id, $2::integer, $3::integer, $4::integer[], $5::integer[] FROM task WHERE id = $1 FOR KEY SHARE
        ON CONFLICT (task) DO UPDATE SET (seq, event_count, first_seqs, last_seqs) = ($2, $3, $4, $5)
        WHERE stored.seq = $6";
    let Checkpoint { seq, event_count, first_seqs, last_seqs } = checkpoint;
    db.query(UPSERT, &[&task, seq, event_count, first_seqs, last_seqs, &previous_seq]).await.map(drop)
}
