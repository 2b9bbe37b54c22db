//! One worker's way in: it finds each row's table, and makes the epoch's receipt.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use futures::future::try_join_all;
use serde::Serialize;
use tidemill_engine::connector::{BoxFuture, Epoch, Prepared, SinkWriter, Staging, WriterContext};
use tidemill_engine::{Batch, Cause, LogEntry, Message, Rejection};

use super::batch::{Receipt, Route, Token};
use super::names::Name;
use super::packer::{Packer, Press, Tail};
use super::sink::Service;
use super::table::Table;
use crate::json::RowText;
use crate::rows::text;

/// The most text that a worker holds uncompressed, for all its tables together.
const MOST_BUFFERED_BYTES: usize = 8 << 20;

pub(super) struct Writer {
    service: Arc<Service>,
    /// The start of this step's channel names.
    channel_prefix: String,
    worker: usize,
    generation: u64,
    /// This epoch's tables.
    packers: Vec<(Arc<Table>, Packer)>,
    by_topic: HashMap<String, usize>,
    by_table: BTreeMap<Name, usize>,
    press: Press,
    staging: Staging,
    scratch: Vec<u8>,
}

impl Writer {
    pub fn new(service: Arc<Service>, context: &WriterContext<'_>) -> Result<Self, Cause> {
        let step = xxhash_rust::xxh3::xxh3_64(context.step.as_bytes()) as u32;
        Ok(Self {
            service,
            channel_prefix: format!("TIDEMILL_{}_{step:08X}", context.job.state_id.to_uppercase()),
            worker: context.worker,
            generation: context.job.generation,
            packers: Vec::new(),
            by_topic: HashMap::default(),
            by_table: BTreeMap::new(),
            press: Press::new()?,
            staging: Staging::new(context.job),
            scratch: Vec::new(),
        })
    }

    fn push(
        &mut self,
        row: &[u8],
        entry: Option<LogEntry<'_>>,
    ) -> Result<Result<(), String>, Cause> {
        let settings = &self.service.client.settings;
        let place = match (settings.only_table(), entry) {
            (Some(_), _) if !self.packers.is_empty() => 0,
            (Some(name), _) => self.place_of(name.clone()),
            (None, Some(entry)) => match self.by_topic.get(entry.topic()) {
                Some(place) => *place,
                None => {
                    let place = self.place_of(settings.table_of(entry.topic()));
                    self.by_topic.insert(entry.topic().to_owned(), place);
                    place
                }
            },
            (None, None) => {
                let schema = settings.schema_name();
                return Err(format!("{schema} means a table per Kafka topic, and these rows have no topic; write {schema}.TABLE").into());
            }
        };
        let tail = entry.map_or(Tail::Nothing, Tail::Metadata);
        Ok(self.packers[place].1.push(row, tail, &mut self.press)?)
    }

    fn place_of(&mut self, name: Name) -> usize {
        *self.by_table.entry(name).or_insert_with_key(|name| {
            let table = self.service.table(name);
            let metadata_key = self.service.client.settings.metadata_column.clone();
            let packer = Packer::new(table.layout(), metadata_key, false);
            self.packers.push((table, packer));
            self.packers.len() - 1
        })
    }

    fn end_batch(&mut self) -> Result<(), Cause> {
        let buffered: usize = self.packers.iter().map(|(_, packer)| packer.buffered_bytes()).sum();
        if buffered > MOST_BUFFERED_BYTES {
            self.packers.iter_mut().try_for_each(|(_, packer)| packer.flush(&mut self.press))?;
        }
        self.staging.add(std::mem::take(&mut self.press.output_bytes));
        Ok(())
    }

    fn end_epoch(&mut self, epoch: Epoch) -> BoxFuture<'static, Result<Prepared<Receipt>, Cause>> {
        let finish = |(table, packer): (_, Packer)| Ok((table, packer.finish(&mut self.press)?));
        let tables: std::io::Result<Vec<_>> = self.packers.drain(..).map(finish).collect();
        self.by_topic.clear();
        self.by_table.clear();
        self.press.output_bytes = 0;
        let (permit, prefix) = (self.staging.take(), self.channel_prefix.clone());
        let (worker, generation) = (self.worker, self.generation);
        let (channels, nonce) = (self.service.client.settings.channels, rand::random());
        Box::pin(async move {
            let mut settling = Vec::new();
            for (table, packed) in tables? {
                settling.push(settle(table, packed));
            }
            let (mut prepared, mut batches) = (Prepared::default(), Vec::new());
            for (table, (settled, rejected)) in try_join_all(settling).await? {
                prepared.rejected.extend(rejected);
                for (number, batch) in settled.into_iter().enumerate() {
                    // The stride keeps busy workers off the same channels.
                    let channel = format!("{prefix}_{}", (worker * 5 + number) % channels);
                    let token = Token { epoch: epoch.0, worker, batch: number, nonce };
                    prepared.rows += batch.rows;
                    batches.push((Route { table: table.clone(), channel }, token, batch));
                }
            }
            prepared.receipt = (!batches.is_empty()).then_some(Receipt { batches, generation });
            drop(permit);
            Ok(prepared)
        })
    }
}

type Settled = (Vec<super::batch::Batch>, Vec<Rejection>);

async fn settle(
    table: Arc<Table>,
    packed: Vec<super::packer::Packed>,
) -> Result<(Name, Settled), Cause> {
    Ok((table.name.clone(), table.settle(packed).await?))
}

impl<T: Serialize + 'static> SinkWriter<T, Receipt> for Writer {
    fn write(&mut self, batch: &Batch<T>, rejected: &mut Vec<Rejection>) -> Result<(), Cause> {
        let mut scratch = std::mem::take(&mut self.scratch);
        for (index, element) in batch.values().iter().enumerate() {
            let entry = (element as &dyn Any).downcast_ref().and_then(Message::log_entry);
            let (row, outcome) = match RowText::of(element) {
                RowText::Payload(row) | RowText::Checked(row) => (row, self.push(row, entry)?),
                RowText::Value => match text::write(element, &mut scratch) {
                    Ok(_) => (&scratch[..], self.push(&scratch, None)?),
                    Err(why) => (&scratch[..], Err(why.to_string())),
                },
            };
            if let Err(reason) = outcome {
                let rejection = Rejection::new(reason, row).from(&batch.provenance(index));
                rejected.push(rejection.event_time(batch.moment(index).timestamp));
            }
        }
        self.scratch = scratch;
        self.end_batch()
    }

    fn prepare(&mut self, epoch: Epoch) -> BoxFuture<'static, Result<Prepared<Receipt>, Cause>> {
        self.end_epoch(epoch)
    }
}
