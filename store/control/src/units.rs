//! Amounts as people write them: `64M`, `2ms`, `5m`.

use alloc::format;
use alloc::string::String;

/// What an amount measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A plain number.
    Count,
    /// Bytes. K, M, G and T are powers of 1,024, with or without a B or iB after them.
    Bytes,
    /// A duration, kept in microseconds.
    Micros,
    /// A duration, kept in milliseconds.
    Millis,
    /// A duration, kept in seconds.
    Seconds,
}

const SIZES: [(&str, u64); 5] =
    [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];
const TIMES_US: [(&str, u64); 5] =
    [("h", 3_600_000_000), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1000), ("us", 1)];

impl Unit {
    /// The suffixes, largest first; the size of the kept unit on their scale; and an example.
    fn scale(self) -> (&'static [(&'static str, u64)], u64, &'static str) {
        match self {
            Self::Count => (&[("", 1)], 1, "a whole number, such as 256"),
            Self::Bytes => (&SIZES, 1, "a size, such as 512K, 64M or 2G"),
            Self::Micros => (&TIMES_US, 1, "a time with its unit, such as 500us or 2ms"),
            Self::Millis => (&TIMES_US[..4], 1000, "a time with its unit, such as 250ms or 10s"),
            Self::Seconds => {
                (&TIMES_US[..3], 1_000_000, "a time with its unit, such as 30s, 5m or 1h")
            }
        }
    }

    /// Reads a whole number and its suffix, in either letter case. Only 0 may leave out a time's unit.
    pub fn parse(self, text: &str) -> Result<u64, String> {
        let (suffixes, base, example) = self.scale();
        let trimmed = text.trim();
        let (digits, suffix) =
            trimmed.split_at(trimmed.bytes().take_while(u8::is_ascii_digit).count());
        let mut suffix = suffix.trim_start();
        if self == Self::Bytes {
            suffix = suffix
                .strip_suffix(['b', 'B'])
                .map_or(suffix, |s| s.strip_suffix(['i', 'I']).unwrap_or(s));
        }
        let known = suffixes.iter().find(|(name, _)| name.eq_ignore_ascii_case(suffix));
        let factor = known.map(|(_, size)| size / base).or((trimmed == "0").then_some(1));
        let amount = factor.and_then(|factor| digits.parse::<u64>().ok()?.checked_mul(factor));
        amount.ok_or_else(|| format!("{text:?} is not {example}"))
    }

    /// The shortest exact text that [`parse`](Self::parse) reads back.
    pub fn format(self, amount: u64) -> String {
        let (suffixes, base, _) = self.scale();
        match suffixes.iter().find(|(_, size)| amount > 0 && amount.is_multiple_of(size / base)) {
            Some((name, size)) => format!("{}{name}", amount / (size / base)),
            None => "0".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        for text in ["64M", "64m", "64MB", "64 MiB", " 67108864 ", "65536k"] {
            assert_eq!(Bytes.parse(text), Ok(64 << 20), "{text}");
        }
        assert_eq!(Micros.parse("2ms"), Ok(2000));
        assert_eq!(Seconds.parse("5m"), Ok(300));
        assert_eq!(Seconds.parse("0"), Ok(0));
        assert_eq!((Bytes.format(3 << 29), Millis.format(90_000)), ("1536M".into(), "90s".into()));
    }

    #[test]
    fn an_ambiguous_or_huge_amount_is_refused() {
        for (unit, text) in [
            (Millis, "10"),
            (Millis, "5us"),
            (Bytes, "1.5G"),
            (Bytes, "M"),
            (Bytes, "99999999T"),
            (Count, "-1"),
            (Count, "1,000"),
        ] {
            assert!(unit.parse(text).unwrap_err().contains(text));
        }
    }
}
