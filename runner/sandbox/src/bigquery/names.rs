//! Names of datasets, tables and columns, and the rules that they obey.

use std::fmt;

use icu_properties::props::{EnumeratedProperty, GeneralCategory, GeneralCategoryGroup as Group};
use serde::{Deserialize, Serialize};

use super::error::{ApiResult, require};

const RESERVED_PREFIXES: [&str; 9] = [
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TYPE",
    "_CHANGE_TIMESTAMP",
];

/// A `datasetReference`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DatasetName {
    #[serde(rename = "projectId", default)]
    pub project: String,
    #[serde(rename = "datasetId")]
    pub dataset: String,
}

impl DatasetName {
    pub fn new(project: &str, dataset: &str) -> Self {
        Self { project: project.into(), dataset: dataset.into() }
    }

    pub fn table(&self, table: &str) -> TableName {
        TableName { dataset: self.clone(), table: table.into() }
    }

    pub fn check(&self) -> ApiResult<()> {
        let name = &self.dataset;
        let allowed = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        require(allowed && (1..=1024).contains(&name.len()), || {
            format!(
                "Invalid dataset ID {name:?}: use up to 1024 ASCII letters, digits and underscores"
            )
        })
    }
}

impl fmt::Display for DatasetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.project, self.dataset)
    }
}

/// A `tableReference`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct TableName {
    #[serde(flatten)]
    pub dataset: DatasetName,
    #[serde(rename = "tableId")]
    pub table: String,
}

impl TableName {
    pub fn check(&self) -> ApiResult<()> {
        let name = &self.table;
        let allowed = name.chars().all(|c| is_word_character(c) || c == ' ');
        require(allowed && (1..=1024).contains(&name.len()), || {
            format!(
                "Invalid table ID {name:?}: use up to 1024 bytes of letters, marks, numbers, underscores, dashes and spaces"
            )
        })
    }

    /// Parts `table$20250601` into the table and its partition decorator.
    pub fn split_decorator(&self) -> (TableName, Option<&str>) {
        match self.table.split_once('$') {
            Some((table, decorator)) => (self.dataset.table(table), Some(decorator)),
            None => (self.clone(), None),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.dataset, self.table)
    }
}

/// Applies the rules for flexible column names, which include the classic ones.
pub(super) fn check_column(name: &str) -> ApiResult<()> {
    let allowed =
        name.chars().all(|c| is_word_character(c) || c.is_whitespace() || "&%=+:'<>#|".contains(c));
    require(allowed && (1..=300).contains(&name.chars().count()), || {
        format!(
            "Invalid field name {name:?}: use up to 300 letters, marks, numbers, underscores, dashes, spaces and & % = + : ' < > # |"
        )
    })?;
    let upper = name.to_uppercase();
    require(!RESERVED_PREFIXES.iter().any(|prefix| upper.starts_with(prefix)), || {
        format!(
            "Invalid field name {name:?}: it may not start with {}",
            RESERVED_PREFIXES.join(", ")
        )
    })
}

/// Column names match whatever their case.
pub(super) fn same_column(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Unicode's letters, marks, numbers, connectors and dashes.
fn is_word_character(c: char) -> bool {
    let category = GeneralCategory::for_char(c);
    [Group::Letter, Group::Mark, Group::Number].iter().any(|group| group.contains(category))
        || matches!(
            category,
            GeneralCategory::ConnectorPunctuation | GeneralCategory::DashPunctuation
        )
}
