//! Decimal numbers of any size.

use bigdecimal::{BigDecimal, RoundingMode, Zero};

const MAX_TEXT: usize = 1000;

/// How many digits stand before the point; negative for a number below 0.1.
pub(crate) fn whole_digits(number: &BigDecimal) -> i64 {
    if number.is_zero() {
        0
    } else {
        (number.digits() as i64).saturating_sub(number.fractional_digit_count())
    }
}

pub(crate) fn round(number: &BigDecimal, scale: i64) -> BigDecimal {
    number.with_scale_round(scale, RoundingMode::HalfUp)
}

pub(crate) fn parse(text: &str) -> Result<BigDecimal, String> {
    // The parser also takes `1_000`, which no warehouse does, and its time grows with the square of
    // the length.
    let number = Some(text.trim()).filter(|text| text.len() <= MAX_TEXT && !text.contains('_'));
    let number = number.and_then(|text| text.parse::<BigDecimal>().ok());
    // Zero may carry any exponent, and rescaling would multiply it out.
    let number = number.map(|number| if number.is_zero() { BigDecimal::zero() } else { number });
    number.ok_or_else(|| format!("{text:?} is not a decimal number"))
}
