//! Paginated lists.

#[derive(Clone, Debug, Default)]
pub struct PageRequest {
    pub limit: usize,
    /// Empty for the first page.
    pub cursor: String,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// Empty on the last page.
    pub next_cursor: String,
}

impl<T> Page<T> {
    /// Returns the converted items, and the cursor of the next page.
    pub fn into_parts<U>(self, convert_item: impl FnMut(T) -> U) -> (Vec<U>, String) {
        (self.items.into_iter().map(convert_item).collect(), self.next_cursor)
    }
}
