//! `tidemill load`: records from a source to a sink, filtered and reshaped.

use tidemill::expr::Query;
use tidemill::{Cause, JobOptions};

use crate::endpoints::Endpoints;

const EXAMPLES: &str = "\
Examples:
  tidemill load --from pubsub:projects/shop/subscriptions/payments \\
      --to bigquery:shop:sales.payments --schema 'id:STRING, amount:NUMERIC' --where 'amount > 0'
  tidemill load --from 'logs/*.jsonl' --to errors/ --where \"level = 'error'\" --select 'time, message'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Load {
    /// Keep the records for which this SQL expression is true
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,

    /// Write these in place of the whole record
    #[arg(long, value_name = "EXPR [AS NAME], …", allow_hyphen_values = true)]
    select: Option<String>,

    #[command(flatten)]
    endpoints: Endpoints,

    #[command(flatten)]
    job: JobOptions,
}

impl Load {
    pub fn run(self) -> Result<(), Cause> {
        let query = Query::new(self.filter.as_deref(), self.select.as_deref())?;
        let (pipeline, messages) = self.endpoints.read()?;
        match self.endpoints.writes_messages() {
            true => self.endpoints.write(&messages.par_do("Parse", query.in_place()))?,
            false => self.endpoints.write(&messages.par_do("Parse", query))?,
        }
        tidemill::run_with(pipeline, &self.job)?;
        Ok(())
    }
}
