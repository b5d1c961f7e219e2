//! Uuids as Java prints them, and the place they have in a file's name.

/// The length of `xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx`.
pub(crate) const LEN: usize = 36;
/// How many digits come before the first dash.
pub(super) const LEAD: usize = 8;
/// What a temporary file's name has before its last uuid.
pub(crate) const MARKER: &[u8] = b".inprogress.";

/// The uuid that `text` starts with.
pub(crate) fn whole(text: &[u8]) -> Option<u128> {
    let (high, low) = (high(text)?, low(text.get(LEN / 2..)?)?);
    Some(u128::from(high) << 64 | u128::from(low))
}

/// The first half, `xxxxxxxx-xxxx-xxxx`, if `text` starts with one.
pub(super) fn high(text: &[u8]) -> Option<u64> {
    match *text.first_chunk::<18>()? {
        [a, b, c, d, e, f, g, h, b'-', i, j, k, l, b'-', m, n, o, p] => {
            Some(hex([a, b, c, d, e, f, g, h])? << 32 | hex([i, j, k, l, m, n, o, p])?)
        }
        _ => None,
    }
}

/// The second half, `-xxxx-xxxxxxxxxxxx`, if `text` starts with one.
pub(super) fn low(text: &[u8]) -> Option<u64> {
    match *text.first_chunk::<18>()? {
        [b'-', a, b, c, d, b'-', e, f, g, h, i, j, k, l, m, n, o, p] => {
            Some(hex([a, b, c, d, e, f, g, h])? << 32 | hex([i, j, k, l, m, n, o, p])?)
        }
        _ => None,
    }
}

/// The last uuid in a name. A sink puts its writer's after the user's prefix, which may hold another.
pub(crate) fn last_in(name: &[u8]) -> Option<u128> {
    (0..=name.len().checked_sub(LEN)?).rev().find_map(|at| whole(&name[at..]))
}

/// Eight lower-case hex digits, all at once: this runs for every file of a tree.
fn hex(digits: [u8; 8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let text = u64::from_be_bytes(digits);
    let values = (text & (EACH * 0x0f)) + (text >> 6 & EACH) * 9;
    // They were digits if and only if printing the values gives them back.
    let printed = values + EACH * 0x30 + ((values + EACH * 6) >> 4 & EACH) * 0x27;
    if printed != text || values & (EACH * 0xf0) != 0 {
        return None;
    }
    let bytes = (values | values >> 4) & 0x00ff_00ff_00ff_00ff;
    let pairs = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
    Some((pairs | pairs >> 16) & 0xffff_ffff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lower_case_hex_digits_are_digits() {
        for (place, byte) in (0..8).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut digits = *b"09af3c7e";
            digits[place] = byte;
            let plain = matches!(byte, b'0'..=b'9' | b'a'..=b'f')
                .then(|| u64::from_str_radix(str::from_utf8(&digits).unwrap(), 16).unwrap());
            assert_eq!(hex(digits), plain, "{digits:?}");
        }
    }
}
