//! Accounting for the rows that Snowflake skipped: its offset token moves past them.

use tidemill_engine::connector::Backoff;
use tidemill_engine::{Cause, Rejection};

use super::channel::Delivery;
use super::client::Status;
use super::metadata;
use super::sql::{self, Row, cell};

/// Dead letters for a finished delivery. They count as exactly as many rows as Snowflake skipped.
pub(super) async fn recover(
    delivery: &Delivery<'_>,
    status: &Status,
) -> Result<Vec<Rejection>, Cause> {
    // A count that has fallen is that of a channel that started anew.
    let count = status.skipped.checked_sub(delivery.before.skipped).unwrap_or(status.skipped);
    if count == 0 {
        return Ok(Vec::new());
    }
    match logged_rows(delivery, count).await {
        Ok(rows) => Ok(rows.iter().map(|row| letter(delivery, row)).collect()),
        Err(why) => whole_batches(delivery, status, count, &why),
    }
}

async fn logged_rows(delivery: &Delivery<'_>, count: u64) -> Result<Vec<Row>, String> {
    let (client, table) = (delivery.client, &delivery.route.table);
    let upper_bound = "error_metadata:details:offset_token_upper_bound::STRING";
    let statement = format!(
        "SELECT error_metadata:error_message::STRING AS error_text, \
        error_metadata:error_source::STRING AS error_column, \
        error_metadata:details:error_data_truncated::STRING AS is_cut, \
        error_data:\"$1\"::STRING AS row_text \
        FROM ERROR_TABLE({}) WHERE error_metadata:details:channel_name::STRING = ? \
        AND {upper_bound} >= ? AND {upper_bound} <= ?",
        table.quoted()
    );
    let tokens = [delivery.batches.first(), delivery.batches.last()].into_iter().flatten();
    let mut values = vec![delivery.route.channel.clone()];
    values.extend(tokens.map(|(token, _)| token.to_string()));
    let action = format!("read the error table of {table}");
    let mut backoff = Backoff::new(action.clone());
    loop {
        let rows = sql::run(client, action.clone(), &statement, &values).await;
        let rows = rows.map_err(|refusal| refusal.to_string())?;
        if rows.iter().any(|row| cell(row, "is_cut") == "true" || cell(row, "row_text").is_empty())
        {
            return Err("the error table has only part of a row".to_owned());
        }
        let found = rows.len() as u64;
        if found == count {
            return Ok(rows);
        }
        let why = format!("the error table has {found} rows for them");
        if found > count || backoff.elapsed() > client.settings.timeout {
            return Err(why);
        }
        backoff.wait(why).await;
    }
}

fn letter(delivery: &Delivery<'_>, row: &Row) -> Rejection {
    let reason = match cell(row, "error_column") {
        "" => format!("Snowflake skipped the row: {}", cell(row, "error_text")),
        column => {
            format!("Snowflake skipped the row, at column {column}: {}", cell(row, "error_text"))
        }
    };
    let key = delivery.batches.iter().find_map(|(_, batch)| batch.metadata_key.as_deref());
    metadata::reject(&reason, cell(row, "row_text").as_bytes(), key)
}

fn whole_batches(
    delivery: &Delivery<'_>,
    status: &Status,
    count: u64,
    why: &str,
) -> Result<Vec<Rejection>, Cause> {
    let table = &delivery.route.table;
    let reason = format!(
        "Snowflake skipped {count} of these rows, the last because of {:?}, and stored the others, so \
        the whole batch is kept and is not replayable ({why}). To get the skipped rows alone, run \
        ALTER TABLE {table} SET ERROR_LOGGING = TRUE, and give the job a warehouse",
        status.last_error
    );
    tracing::warn!("{table}: {reason}");
    let batches = &delivery.batches;
    let start = batches.partition_point(|(token, _)| Some(*token) <= delivery.clean);
    let end = batches
        .partition_point(|(token, _)| status.last_error_token.is_none_or(|last| *token <= last));
    let suspects = if start < end { &batches[start..end] } else { &batches[..] };
    // Which batch lost how many is not known, so the first stands for them all.
    let counts = [count].into_iter().chain(std::iter::repeat(0));
    let letters = suspects.iter().zip(counts);
    letters
        .map(|((_, batch), count)| Ok(Rejection::batch(&reason, batch.text()?.into(), count)))
        .collect()
}
