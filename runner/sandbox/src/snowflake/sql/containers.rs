//! Databases, schemas and warehouses; USE; and DROP of anything.

use super::reader::Reader;
use super::{Context, IfTaken, created, forbid};
use crate::snowflake::SCHEMA;
use crate::snowflake::access::Identity;
use crate::snowflake::catalog::Mapping;
use crate::snowflake::error::{Answer, mistake};
use crate::snowflake::names::Name;
use crate::snowflake::results::Outcome;

/// Reads the options of a database or a schema. One that its tables would inherit is refused.
fn container_options(sql: &mut Reader) -> Answer<()> {
    let harmless = ["COMMENT", "DATA_RETENTION_TIME_IN_DAYS", "EXTERNAL_VOLUME", "CATALOG"];
    sql.options()?.keys().try_for_each(|name| {
        forbid(!harmless.contains(&&**name), format_args!("the option {name}"))
    })
}

impl Context<'_> {
    pub fn create_database(&mut self, if_taken: IfTaken, sql: &mut Reader) -> Answer<Outcome> {
        let name = sql.identifier()?;
        container_options(sql)?;
        if let Some(outcome) = if_taken.settle(self.catalog.databases.contains_key(&name), &name)? {
            return Ok(outcome);
        }
        self.empty(|inside| inside.database == name)?;
        self.catalog.databases.insert(name.clone(), [SCHEMA.into()].into());
        (self.session.database, self.session.schema) = (Some(name.clone()), Some(SCHEMA.into()));
        Ok(created("Database", &name))
    }

    pub fn create_schema(&mut self, if_taken: IfTaken, sql: &mut Reader) -> Answer<Outcome> {
        let (database, name) = self.session.schema(&sql.path()?)?;
        container_options(sql)?;
        if let Some(outcome) =
            if_taken.settle(self.catalog.schemas(&database)?.contains(&name), &name)?
        {
            return Ok(outcome);
        }
        self.empty(|inside| inside.database == database && inside.schema == name)?;
        self.catalog.databases.entry(database.clone()).or_default().insert(name.clone());
        (self.session.database, self.session.schema) = (Some(database), Some(name.clone()));
        Ok(created("Schema", &name))
    }

    pub fn create_warehouse(&mut self, if_taken: IfTaken, sql: &mut Reader) -> Answer<Outcome> {
        let name = sql.identifier()?;
        sql.eat("WITH");
        sql.options()?;
        let is_taken = !self.catalog.warehouses.insert(name.clone());
        Ok(if_taken.settle(is_taken, &name)?.unwrap_or_else(|| created("Warehouse", &name)))
    }

    fn empty(&mut self, is_inside: impl Fn(&Name) -> bool) -> Answer<()> {
        self.catalog.pipes.retain(|pipe| !is_inside(&pipe.name));
        self.catalog.drop_tables(self.db, is_inside)
    }

    pub fn drop_object(&mut self, kind: &str, sql: &mut Reader) -> Answer<Outcome> {
        let path = sql.path()?;
        sql.eat("CASCADE");
        let simple = path.join(".");
        self.check_exists(kind, &path)?;
        match kind {
            "DATABASE" => {
                self.empty(|inside| inside.database == simple)?;
                self.catalog.databases.remove(&simple);
            }
            "SCHEMA" => {
                let (database, schema) = self.session.schema(&path)?;
                self.empty(|inside| inside.database == database && inside.schema == schema)?;
                self.catalog.databases.entry(database).or_default().remove(&schema);
            }
            "WAREHOUSE" => self.catalog.warehouses.retain(|name| *name != simple),
            "PIPE" => {
                let name = self.session.name(&path)?;
                if self.catalog.pipe(&name)?.mapping == Mapping::Default {
                    return Err(mistake("A default pipe cannot be changed or dropped"));
                }
                self.catalog.pipes.retain(|pipe| pipe.name != name);
            }
            "USER" => self.drop_user(&simple),
            "ROLE" => self.drop_role(&simple),
            "NETWORK POLICY" => {}
            _ => {
                let name = self.session.name(&path)?;
                self.catalog.drop_tables(self.db, |table| *table == name)?;
            }
        }
        Ok(Outcome::status(format!("{simple} successfully dropped.")))
    }

    /// Looks for an object, if the sandbox keeps objects of its kind.
    pub fn check_exists(&mut self, kind: &str, path: &[String]) -> Answer<()> {
        let simple = path.join(".");
        match kind {
            "DATABASE" => self.catalog.schemas(&simple).map(drop),
            "SCHEMA" => {
                let (database, schema) = self.session.schema(path)?;
                self.catalog.check_schema(&database, &schema)
            }
            "WAREHOUSE" => self.catalog.check_warehouse(&simple),
            "PIPE" => self.catalog.pipe(&self.session.name(path)?).map(drop),
            "USER" => self.access.user(&simple).map(drop),
            "ROLE" => self.access.role(&simple).map(drop),
            _ if kind.ends_with("TABLE") => self.catalog.table(&self.session.name(path)?).map(drop),
            _ => Ok(()),
        }
    }

    pub fn use_object(&mut self, sql: &mut Reader) -> Answer<Outcome> {
        let kind = sql.eat_any(&["ROLE", "WAREHOUSE", "DATABASE", "SCHEMA"]);
        let path = sql.path()?;
        let kind = kind.unwrap_or(if path.len() == 1 { "DATABASE" } else { "SCHEMA" });
        self.check_exists(kind, &path)?;
        let (simple, session) = (path.join("."), &mut *self.session);
        match kind {
            "ROLE" => {
                let identity = Identity { user: session.user.clone(), role: None, token: None };
                session.role = self
                    .access
                    .assume(&identity, Some(&simple))
                    .map_err(|refusal| mistake(refusal.message))?;
            }
            "WAREHOUSE" => session.warehouse = Some(simple),
            "DATABASE" => (session.database, session.schema) = (Some(simple), Some(SCHEMA.into())),
            _ => (session.database, session.schema) = Some(session.schema(&path)?).unzip(),
        }
        Ok(Outcome::done())
    }
}
