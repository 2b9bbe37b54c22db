//! NUMERIC and BIGNUMERIC. Both are stored as 10^38 times the value in 256 bits, big-endian with
//! the sign bit flipped, so that bytes sort as numbers do.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};

use super::schema::Type;
use super::value::{self, Converted, Value, ValueRef};
pub(super) use crate::decimal::{parse, round, whole_digits};

const STORED_SCALE: i64 = 38;
const STORED_BYTES: usize = 32;

pub(super) fn scale(ty: &Type) -> i64 {
    if *ty == Type::Numeric { 9 } else { STORED_SCALE }
}

/// Stores a number, rounded half away from zero to the type's scale.
pub(super) fn store(number: &BigDecimal, ty: &Type) -> Converted {
    let most_digits = if *ty == Type::Numeric { 29 } else { 39 };
    let out_of_range = || format!("{} is out of range for {ty}", number.normalized());
    // Checked before rounding too, which would write out every digit of 1e999999999.
    if whole_digits(number) > most_digits {
        return Err(out_of_range());
    }
    let rounded = round(number, scale(ty));
    let digits = rounded.with_scale(STORED_SCALE).into_bigint_and_scale().0;
    let bytes = digits.to_signed_bytes_be();
    if whole_digits(&rounded) > most_digits || bytes.len() > STORED_BYTES {
        return Err(out_of_range());
    }
    let mut stored =
        vec![if digits.sign() == Sign::Minus { 0xff } else { 0 }; STORED_BYTES - bytes.len()];
    stored.extend(bytes);
    stored[0] ^= 0x80;
    Ok(Value::Blob(stored))
}

pub(super) fn load(stored: ValueRef<'_>) -> BigDecimal {
    let mut bytes = value::bytes(stored).to_vec();
    if let Some(first) = bytes.first_mut() {
        *first ^= 0x80;
    }
    BigDecimal::new(BigInt::from_signed_bytes_be(&bytes), STORED_SCALE)
}

/// Reads the Write API's bytes: the scaled value in little-endian two's complement.
pub(super) fn unpack(bytes: &[u8], ty: &Type) -> Result<BigDecimal, String> {
    let most = if *ty == Type::Numeric { 16 } else { STORED_BYTES };
    if !(1..=most).contains(&bytes.len()) {
        return Err(format!("a packed {ty} has 1 to {most} bytes, not {}", bytes.len()));
    }
    Ok(BigDecimal::new(BigInt::from_signed_bytes_le(bytes), scale(ty)))
}
