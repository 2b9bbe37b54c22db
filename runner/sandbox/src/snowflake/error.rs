//! Refusals, as both APIs send them.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use sqlparser::parser::ParserError;
use tonic::Code;

pub(super) type Answer<T> = Result<T, Refusal>;

/// The HTTP status of a statement that failed.
pub(super) const SQL_FAILED: u16 = 422;

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
    pub sql_state: Option<&'static str>,
}

pub(super) fn refuse(status: u16, code: &'static str, message: impl Display) -> Refusal {
    Refusal { status, code, message: message.to_string(), sql_state: None }
}

pub(super) fn bad_request(message: impl Display) -> Refusal {
    refuse(400, "390142", message)
}

pub(super) fn internal(cause: impl Display) -> Refusal {
    refuse(500, "000603", format_args!("The sandbox failed: {cause}"))
}

pub(super) fn sql_error(code: &'static str, state: &'static str, message: impl Display) -> Refusal {
    Refusal { sql_state: Some(state), ..refuse(SQL_FAILED, code, message) }
}

/// An error for SQL that Snowflake would refuse too.
pub(super) fn mistake(message: impl Display) -> Refusal {
    sql_error("001003", "42000", format_args!("SQL compilation error:\n{message}"))
}

/// An error for SQL that Snowflake may well take.
pub(super) fn unsupported(what: impl Display) -> Refusal {
    sql_error("000002", "0A000", format_args!("The sandbox's SQL does not support {what}"))
}

/// An error for a value that a statement met while it ran.
pub(super) fn bad_value(message: impl Display) -> Refusal {
    sql_error("100071", "22000", message)
}

pub(super) fn missing(kind: &str, name: impl Display) -> Refusal {
    let state = if kind == "Table" { "42S02" } else { "02000" };
    let message =
        format!("SQL compilation error:\n{kind} '{name}' does not exist or not authorized.");
    sql_error("002003", state, message)
}

pub(super) fn exists(name: impl Display) -> Refusal {
    sql_error(
        "002002",
        "42710",
        format_args!("SQL compilation error:\nObject '{name}' already exists."),
    )
}

impl Refusal {
    pub fn body(&self) -> serde_json::Value {
        let mut body = json!({"code": self.code, "message": self.message});
        if let Some(state) = self.sql_state {
            body["sqlState"] = state.into();
        }
        body
    }
}

pub(super) fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (status(self.status), axum::Json(self.body())).into_response()
    }
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        internal(error)
    }
}

impl From<ParserError> for Refusal {
    fn from(error: ParserError) -> Self {
        let message = error.to_string();
        mistake(format_args!("syntax error: {}", message.trim_start_matches("sql parser error: ")))
    }
}

/// The sandbox's error for a refusal with this code of Snowflake's.
pub(super) fn refused(code: &str, message: String) -> crate::Error {
    let code = match code {
        "002003" => Code::NotFound,
        "002002" => Code::AlreadyExists,
        "000002" => Code::Unimplemented,
        "000603" => Code::Internal,
        _ => Code::InvalidArgument,
    };
    crate::Error::Refused { code, message }
}

impl From<Refusal> for crate::Error {
    fn from(refusal: Refusal) -> Self {
        refused(refusal.code, refusal.message)
    }
}
