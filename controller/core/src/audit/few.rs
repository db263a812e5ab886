//! A list that is cut short, so that a report does not grow with nodes times controls.

use std::fmt;

use serde::Serialize;

/// The first of a list, and how many it has in all.
#[derive(Debug, Clone, Serialize)]
pub struct Few<T> {
    pub count: usize,
    pub first: Vec<T>,
    #[serde(skip)]
    limit: usize,
}

impl<T> Few<T> {
    pub fn new(limit: usize) -> Self {
        Self {
            count: 0,
            first: Vec::new(),
            limit,
        }
    }

    pub fn of(limit: usize, all: impl ExactSizeIterator<Item = T>) -> Self {
        let mut few = Self::new(limit);
        few.add_all(all);
        few
    }

    /// Only those for which there is room are taken from `more`.
    pub fn add_all(&mut self, more: impl ExactSizeIterator<Item = T>) {
        self.count += more.len();
        self.first.extend(more.take(self.limit - self.first.len()));
    }

    pub fn add(&mut self, one: T) {
        self.add_all([one].into_iter());
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> Few<U> {
        Few {
            count: self.count,
            first: self.first.iter().map(change).collect(),
            limit: self.limit,
        }
    }

    pub fn left_out(&self) -> usize {
        self.count - self.first.len()
    }
}

/// "a, b and 3 more".
impl<T: fmt::Display> fmt::Display for Few<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first: Vec<String> = self.first.iter().map(T::to_string).collect();
        write!(f, "{}", first.join(", "))?;
        match self.left_out() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
