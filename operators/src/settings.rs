//! Declaring a connector's settings once, for Rust, the command line and job files.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

/// Makes each setting a field of `Options` and a method of the builder that holds `options`.
macro_rules! settings {
    ($(#[$about:meta])* pub struct Options for $builder:ident $(<$parameter:ident>)?;
     $($(#[doc = $doc:literal])+ #[arg $flag:tt] $(#[serde $key:tt])?
       $field:ident: $type:ty => $method:ident($argument:ty);)+) => {
        #[derive(Debug, Clone, Default, PartialEq, clap::Args, serde::Deserialize)]
        $(#[$about])*
        #[command(about = None, long_about = None)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        #[non_exhaustive]
        pub struct Options {
            $($(#[doc = $doc])+ #[arg(long)] #[arg $flag] $(#[serde $key])? pub $field: Option<$type>,)+
        }

        impl $(<$parameter>)? $builder $(<$parameter>)? {
            $($(#[doc = $doc])+
            pub fn $method(mut self, value: $argument) -> Self {
                self.options.$field = Some(value.into());
                self
            })+

            /// Takes the settings that `options` gives, and keeps the others.
            pub fn options(mut self, options: Options) -> Self {
                $(self.options.$field = options.$field.or(self.options.$field);)+
                self
            }
        }
    };
}
pub(crate) use settings;

pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    text: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(text)?.parse().map(Some).map_err(de::Error::custom)
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(text: D) -> Result<Option<Duration>, D::Error> {
    Ok(parsed::<D, humantime::Duration>(text)?.map(Duration::from))
}
