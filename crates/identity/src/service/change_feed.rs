//! The identity service's change feed, for the gateways' caches and the directory.

use hub_domain::{ChangeSeq, ChangeSet, FeedPage};
use hub_model::Result;
use hub_stores::{Db, change_log};

use crate::store::feed;

pub struct ChangeFeed {
    pub db: Db,
    /// A separate pool for cache polling, which must not wait for write transactions.
    pub polling_db: Db,
}

impl ChangeFeed {
    pub async fn load_changes(&self, after_seq: Option<ChangeSeq>) -> Result<ChangeSet> {
        change_log::load_changes(&self.polling_db, after_seq).await
    }

    pub async fn load_page(&self, after_seq: ChangeSeq) -> Result<FeedPage> {
        feed::load_page(&self.db, after_seq).await
    }
}
