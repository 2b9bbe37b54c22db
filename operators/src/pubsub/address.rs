//! The names of topics and subscriptions.

use std::fmt;

use tidemill_engine::BadSetting;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Subscription,
    Topic,
}

/// A full name that obeys the service's rules.
#[derive(Debug, Clone)]
pub(super) struct Address {
    pub kind: Kind,
    project: String,
    id: String,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Subscription => "subscription",
            Self::Topic => "topic",
        }
    }
}

impl Address {
    /// Reads a full name, or an id in the job's `project`.
    pub fn parse(kind: Kind, text: &str, project: Option<&str>) -> Result<Self, BadSetting> {
        let noun = kind.noun();
        let refuse = |problem: &str| {
            BadSetting::new(noun, text, format!("{problem}; write projects/PROJECT/{noun}s/ID"))
        };
        let (project, id) = match *text.trim().split('/').collect::<Vec<_>>() {
            ["projects", project, plural, id] if plural.strip_suffix('s') == Some(noun) => {
                (project, id)
            }
            [id] => (project.ok_or_else(|| refuse("it names no project, nor does --project"))?, id),
            _ => return Err(refuse(&format!("it is not a {noun}'s name"))),
        };
        if project.is_empty() || !is_made_of(project, "-_.:") {
            return Err(refuse(&format!("`{project}` is not a project's id")));
        }
        let begins_well =
            id.starts_with(|c: char| c.is_ascii_alphabetic()) && !id.starts_with("goog");
        if !(begins_well && (3..=255).contains(&id.len()) && is_made_of(id, "-_.~+%")) {
            return Err(refuse(
                "an id has 3 to 255 letters, digits and -_.~+%, and begins with a letter but not with `goog`",
            ));
        }
        Ok(Self { kind, project: project.to_owned(), id: id.to_owned() })
    }

    /// The subscription that a job reads. For a topic it is the job's own, the same at every run.
    pub fn subscription_for(&self, job: &str, project: Option<&str>) -> Self {
        if self.kind == Kind::Subscription {
            return self.clone();
        }
        let readable = |text: &str| -> String {
            text.chars()
                .take(100)
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
                .collect()
        };
        // The hash keeps apart the names that cutting and replacing would make alike.
        let hash = xxh3_64(format!("{self} {job}").as_bytes()) as u32;
        Self {
            kind: Kind::Subscription,
            project: project.unwrap_or(&self.project).to_owned(),
            id: format!("tidemill_{}_{}_{hash:08x}", readable(&self.id), readable(job)),
        }
    }

    /// Whether the service's `name` is this one. It may spell a project's number as its id.
    pub fn matches(&self, name: &str) -> bool {
        let is_numbered = self.project.bytes().all(|byte| byte.is_ascii_digit());
        name == self.to_string() || (is_numbered && name.rsplit('/').next() == Some(&self.id))
    }
}

fn is_made_of(text: &str, signs: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/{}s/{}", self.project, self.kind.noun(), self.id)
    }
}
