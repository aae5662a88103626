//! Cursors and page sizes.

use std::str::FromStr;

use hub_domain::{Page, PageRequest, Principal};
use hub_model::Result;
use hub_runtime::keys::Key;

/// One page of a list. Its cursors are valid only for the same caller and filter.
pub struct Paginator<'a> {
    key: &'a Key,
    context: String,
    position: Option<String>,
    limit: usize,
}

impl<'a> Paginator<'a> {
    pub fn new(key: &'a Key, principal: &Principal, filter: &str, page: &PageRequest) -> Result<Self> {
        let context = format!("{}\n{filter}", principal.party().map(|party| party.to_string()).unwrap_or_default());
        Ok(Self { key, position: key.decode_cursor(&context, &page.cursor)?, context, limit: page.limit.max(1) })
    }

    /// The position of the previous page's last row.
    pub fn get_position<T: FromStr>(&self) -> Option<T> {
        self.position.as_ref()?.parse().ok()
    }

    /// One more than the page size, to detect whether a next page exists.
    pub fn get_row_limit(&self) -> i64 {
        self.limit as i64 + 1
    }

    /// Reduces the page to the leading rows whose `sizes` fit in `max_bytes`.
    pub fn limit_bytes(&mut self, max_bytes: usize, sizes: impl Iterator<Item = usize>) {
        self.limit = self.limit.min(count_fitting_rows(max_bytes, sizes));
    }

    pub fn truncate_page<T, P: ToString>(&self, mut items: Vec<T>, get_position: impl Fn(&T) -> P) -> Page<T> {
        let mut next_cursor = String::new();
        if items.len() > self.limit {
            items.truncate(self.limit);
            next_cursor = self.key.encode_cursor(&self.context, &get_position(&items[self.limit - 1]).to_string());
        }
        Page { items, next_cursor }
    }
}

/// Returns the number of leading rows that fit in `max_bytes`, but at least 1, so that pagination makes progress.
pub fn count_fitting_rows(mut max_bytes: usize, sizes: impl Iterator<Item = usize>) -> usize {
    sizes
        .take_while(|size| max_bytes.checked_sub(*size).map(|remaining_bytes| max_bytes = remaining_bytes).is_some())
        .count()
        .max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_is_limited_by_count_and_bytes_and_its_cursor_by_filter() {
        let key = Key::derive(&["secret"], "cursors");
        let create_paginator =
            |filter, cursor| Paginator::new(&key, &Principal::Admin, filter, &PageRequest { limit: 3, cursor });
        let mut paginator = create_paginator("all", String::new()).unwrap();
        assert_eq!(paginator.truncate_page(vec![1, 2, 3], |row| *row).next_cursor, "");
        paginator.limit_bytes(10, [4, 6, 1].into_iter());
        let page = paginator.truncate_page(vec![1, 2, 3], |row| *row);
        assert_eq!(page.items, [1, 2]);
        assert_eq!(create_paginator("all", page.next_cursor.clone()).unwrap().get_position(), Some(2));
        assert!(create_paginator("open", page.next_cursor).is_err());
        assert_eq!(count_fitting_rows(10, [11].into_iter()), 1);
    }
}
