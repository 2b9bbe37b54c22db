//! NUMBER: up to 38 digits, which fit an `i128` once the point is taken out.

use bigdecimal::{BigDecimal, ToPrimitive};

use super::types::MAX_PRECISION;
use super::value::{self, Converted, Value, ValueRef};
use crate::decimal;

/// Big-endian with the sign bit flipped, so that bytes sort as numbers do.
pub(super) fn bytes(unscaled: i128) -> Vec<u8> {
    (unscaled ^ i128::MIN).to_be_bytes().to_vec()
}

pub(super) fn store(unscaled: i128) -> Value {
    Value::Blob(bytes(unscaled))
}

pub(super) fn load(stored: ValueRef<'_>) -> i128 {
    value::bytes(stored).first_chunk().map_or(0, |bytes| i128::from_be_bytes(*bytes) ^ i128::MIN)
}

pub(super) fn power(digits: u8) -> i128 {
    10_i128.pow(digits.into())
}

pub(super) fn exact(unscaled: i128, scale: u8) -> BigDecimal {
    BigDecimal::new(unscaled.into(), scale.into())
}

/// Stores the result of checked arithmetic.
pub(super) fn checked(unscaled: Option<i128>) -> Converted {
    let fits = unscaled.filter(|unscaled| unscaled.unsigned_abs() < power(MAX_PRECISION) as u128);
    fits.map(store).ok_or_else(|| "Number out of representable range".into())
}

/// Rounds half away from zero to `scale`, and refuses too many digits before the point.
pub(super) fn fit(number: &BigDecimal, precision: u8, scale: u8) -> Result<i128, String> {
    // Checked before rounding too, which would write out every digit of 1e999999999.
    Some(number)
        .filter(|number| decimal::whole_digits(number) <= precision.into())
        .and_then(|number| decimal::round(number, scale.into()).into_bigint_and_scale().0.to_i128())
        .filter(|unscaled| unscaled.unsigned_abs() < power(precision) as u128)
        .ok_or_else(|| {
            format!("Numeric value '{number}' is out of range for NUMBER({precision},{scale})")
        })
}

pub(super) fn parse(text: &str, precision: u8, scale: u8) -> Result<i128, String> {
    if let Some(unscaled) = plain(text, precision, scale) {
        return Ok(unscaled);
    }
    let number =
        decimal::parse(text).map_err(|_| format!("Numeric value '{text}' is not recognized"))?;
    fit(&number, precision, scale)
}

/// The usual number, which has no exponent and surely fits, read without big arithmetic.
fn plain(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (sign, digits) = match text.as_bytes() {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    let (mut unscaled, mut whole, mut fraction) = (0_i128, 0, None);
    for &byte in digits {
        match (byte, &mut fraction) {
            (b'.', None) => {
                fraction = Some(0);
                continue;
            }
            (b'0'..=b'9', None) if whole < precision - scale => whole += 1,
            (b'0'..=b'9', Some(places)) if *places < scale => *places += 1,
            _ => return None,
        }
        unscaled = unscaled * 10 + i128::from(byte - b'0');
    }
    (whole > 0).then(|| sign * unscaled * power(scale - fraction.unwrap_or(0)))
}

pub(super) fn show(unscaled: i128, scale: u8) -> String {
    if scale == 0 {
        return unscaled.to_string();
    }
    let (sign, unit) = (if unscaled < 0 { "-" } else { "" }, power(scale));
    let (whole, fraction) = ((unscaled / unit).abs(), (unscaled % unit).abs());
    format!("{sign}{whole}.{fraction:0width$}", width = scale.into())
}
