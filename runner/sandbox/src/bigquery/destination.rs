//! A table as the Write API sees it, which is not always as REST does.

use std::sync::Arc;

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, Timelike};
use tonic::Code;

use super::Service;
use super::definition::{Definition, PartitionUnit};
use super::faults::{Call, Fault};
use super::names::TableName;
use super::schema::Type;
use super::store::TableId;
use super::streams::table_path;
use super::time;
use super::value::{self, ValueRef};
use super::warehouse::Warehouse;
use super::wire::{Refusable, Refusal, StorageErrorCode};
use crate::clock::span;

pub(super) struct Destination {
    pub id: TableId,
    pub definition: Arc<Definition>,
    pub location: String,
    pub created: i64,
    /// The `_PARTITIONTIME` of rows that arrive now.
    pub partition: Option<i64>,
    /// The partition column's position, and the days that streamed rows may have in it.
    partition_days: Option<(usize, std::ops::RangeInclusive<NaiveDate>)>,
}

impl Service {
    /// Finds the table of a gRPC call. Its name may end in a partition decorator.
    pub fn destination(
        &self,
        warehouse: &Warehouse,
        call: Call,
        name: &TableName,
    ) -> Refusable<Destination> {
        let (plain, decorator) = name.split_decorator();
        let now = self.clock.now();
        let ago = |duration| (now - span(duration)).timestamp_micros();
        let too_new = |created| {
            self.faults.pick(|fault| matches!(*fault, Fault::NewTableDenied(on, age) if on == call && created > ago(age)).then_some(()))
        };
        let Some(table) =
            warehouse.tables.get(&plain).filter(|table| too_new(table.revision.created).is_none())
        else {
            return Err(self.missing_table(&table_path(&plain)));
        };
        let lagging = self.faults.pick(|fault| match *fault {
            Fault::SchemaLag(lag) => table.earlier_definition(ago(lag)),
            _ => None,
        });
        let definition = lagging.unwrap_or_else(|| table.definition.clone());
        let (now, today) = (now.naive_utc(), now.date_naive());
        let partition = match decorator {
            Some(decorator) => Some(decorated_day(&definition, name, decorator, today)?.into()),
            None => definition.ingestion_unit().and_then(|unit| partition_start(now, unit)),
        };
        Ok(Destination {
            id: table.id,
            location: table.location.clone(),
            created: table.revision.created,
            partition: partition.map(|start| start.and_utc().timestamp_micros()),
            partition_days: definition
                .partition_column()
                .map(|column| (column, today - Months::new(120)..=today + Months::new(12))),
            definition,
        })
    }

    pub fn missing_table(&self, path: &str) -> Refusal {
        if self.faults.strikes(&Fault::MissingTableNotFound) {
            return Refusal::storage(
                StorageErrorCode::TableNotFound,
                &path,
                "Requested entity was not found.",
            );
        }
        Refusal::new(
            Code::PermissionDenied,
            format!(
                "Permission 'TABLES_UPDATE_DATA' denied on resource '{path}' (or it may not exist)."
            ),
        )
    }
}

impl Destination {
    /// Refuses a row whose partition is too far from today to be streamed to.
    pub fn check_partition(&self, row: &[u8]) -> Result<(), String> {
        let Some((column, days)) = &self.partition_days else { return Ok(()) };
        let ValueRef::Integer(stored) = value::item(row, *column) else { return Ok(()) };
        let field = &self.definition.fields()[*column];
        let day = time::civil(time::day(stored, &field.ty), &Type::Date).date();
        if days.contains(&day) {
            return Ok(());
        }
        Err(format!(
            "Field {}: {day} is outside the allowed bounds. You can only stream to dates from 10 years in the past to 1 year in the future",
            field.name
        ))
    }
}

fn decorated_day(
    definition: &Definition,
    name: &TableName,
    decorator: &str,
    today: NaiveDate,
) -> Refusable<NaiveDate> {
    if definition.ingestion_unit() != Some(PartitionUnit::Day) {
        return Err(Refusal::invalid(format!(
            "Cannot stream to {name}: a partition decorator needs a table that is partitioned daily by ingestion time"
        )));
    }
    let day = NaiveDate::parse_from_str(decorator, "%Y%m%d").ok().filter(|_| decorator.len() == 8);
    let day = day.ok_or_else(|| {
        Refusal::invalid(format!("Invalid partition decorator in {name}: expected $YYYYMMDD"))
    })?;
    if !(-31..=16).contains(&(day - today).num_days()) {
        return Err(Refusal::invalid(format!(
            "The partition {name} is outside the allowed bounds. You can only stream to partitions from 31 days in the past to 16 days in the future"
        )));
    }
    Ok(day)
}

fn partition_start(now: NaiveDateTime, unit: PartitionUnit) -> Option<NaiveDateTime> {
    let today = now.date();
    match unit {
        PartitionUnit::Hour => today.and_hms_opt(now.hour(), 0, 0),
        PartitionUnit::Day => Some(today.into()),
        PartitionUnit::Month => today.with_day(1).map(Into::into),
        PartitionUnit::Year => today.with_ordinal(1).map(Into::into),
    }
}
