//! Finding the column for a field.

use foldhash::HashMap;

/// Names in order, found as written or else ignoring case.
#[derive(Debug, Default)]
pub(crate) struct Names {
    exact: HashMap<Box<str>, usize>,
    folded: HashMap<Box<str>, usize>,
    count: usize,
}

impl Names {
    /// Adds a name, and gives its place.
    pub fn push(&mut self, name: &str) -> usize {
        let place = self.count;
        self.exact.entry(name.into()).or_insert(place);
        self.folded.entry(fold(name).collect()).or_insert(place);
        self.count += 1;
        place
    }

    /// The place of the name that `key` means. `scratch` spares an allocation.
    pub fn find(&self, key: &str, scratch: &mut String) -> Option<usize> {
        let folded = || {
            scratch.clear();
            scratch.extend(fold(key));
            self.folded.get(scratch.as_str())
        };
        self.exact.get(key).or_else(folded).copied()
    }
}

impl<'a> FromIterator<&'a str> for Names {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut all = Self::default();
        for name in names {
            all.push(name);
        }
        all
    }
}

fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}
