//! Protobuf's varints and length prefixes.

#[inline]
pub fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn bytes(value: &[u8], out: &mut Vec<u8>) {
    varint(value.len() as u64, out);
    out.extend_from_slice(value);
}

/// Writes a length, and then what `write` adds. After a failure `out` holds part of it.
#[inline]
pub fn delimited<E>(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    // Most lengths take one byte, and moving the rest is cheaper than measuring first.
    out.push(0);
    let start = out.len();
    write(out)?;
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
        return Ok(());
    }
    let extra = prost::length_delimiter_len(length) - 1;
    out.resize(out.len() + extra, 0);
    out.copy_within(start..start + length, start + extra);
    prost::encoding::encode_varint(length as u64, &mut &mut out[start - 1..start + extra]);
    Ok(())
}
