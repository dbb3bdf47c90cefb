// SPDX-License-Identifier: GPL-2.0

//! Sizes, counts and times as people type and read them.

use std::time::Duration;

/// Splits `1.5k` into 1.5 and `k`.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim_start()))
}

/// Returns the number that `text` is, if it has commas and each of those separates thousands.
pub fn grouped_number(text: &str) -> Option<u64> {
    let (first, rest) = text.split_once(',')?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.split(',').all(|group| group.len() == 3);
    is_grouped.then(|| text.replace(',', "").parse().ok())?
}

/// Parses a whole number of things, whose unit multiplies it by what `factor` returns.
fn parse_whole(text: &str, what: &str, factor: fn(&str) -> Option<u32>) -> Result<u64, String> {
    if let Some(number) = grouped_number(text.trim()) {
        return Ok(number);
    }
    let bad = || format!("'{text}' is not {what}");
    let (number, unit) = split(text).ok_or_else(bad)?;
    let factor = factor(&unit.to_ascii_lowercase()).ok_or_else(bad)?;
    let product = number * f64::from(factor);
    // In much of the world, 1.000 is a thousand.
    if (factor == 1 && text.contains('.')) || (product - product.round()).abs() > 1e-6 {
        return Err(format!("'{text}' is not a whole number"));
    }
    Ok(product.round() as u64)
}

/// Parses a count that must not be zero. The suffixes are powers of 1000.
pub fn parse_count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let factor = |unit: &str| match unit {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        _ => None,
    };
    match parse_whole(text, "a count such as 10, 5k or 1M", factor)? {
        0 => Err("must be more than 0".into()),
        count => T::try_from(count).map_err(|_| format!("'{text}' is too many")),
    }
}

/// Parses a type of service, which `ping` also takes in hexadecimal.
pub fn parse_tos(text: &str) -> Result<u8, String> {
    let lower = text.to_ascii_lowercase();
    let tos = match lower.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16),
        None => lower.parse(),
    };
    tos.map_err(|_| format!("'{text}' is not a number from 0 to 255, or from 0x0 to 0xff"))
}

/// Parses a number of bytes. Every suffix is a power of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let factor = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = parse_whole(text, "a size such as 100, 8k, 8KiB or 1M", factor)?;
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}

/// Parses a time, in seconds unless it has a unit.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let bad = || format!("'{text}' is not a time such as 10, 0.5, 200ms, 5m or 1h");
    let (number, unit) = split(text).ok_or_else(bad)?;
    let seconds = match unit {
        "us" => number / 1e6,
        "ms" => number / 1e3,
        "" | "s" => number,
        "m" | "min" => number * 60.0,
        "h" => number * 3600.0,
        _ => return Err(bad()),
    };
    // The bound keeps every sum with an `Instant` from overflowing.
    if seconds > f64::from(u32::MAX) {
        return Err(format!("'{text}' is too long"));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Parses a time that must not be zero.
pub fn parse_limit(text: &str) -> Result<Duration, String> {
    Some(parse_time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("must be more than 0".into())
}

pub fn format_size(bytes: f64) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .map(|(shift, unit)| (bytes / f64::from(1 << shift), unit))
        .into_iter()
        .find(|&(number, _)| number >= 1.0)
        .map_or(format!("{bytes:.0} B"), |(number, unit)| {
            format!("{number:.1} {unit}")
        })
}

/// Shows a time with the precision that a reader needs: `0.42 ms`, `3.5 s`, `2 h 5 min`.
pub fn format_time(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 if seconds == 0.0 => "0 s".into(),
        0 if seconds < 0.01 => format!("{:.2} ms", seconds * 1e3),
        0 => format!("{:.0} ms", seconds * 1e3),
        1..10 => format!("{seconds:.1} s"),
        10..60 => format!("{whole} s"),
        60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        3600..86400 => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        _ => format!("{} d {} h", whole / 86400, whole % 86400 / 3600),
    }
}

/// Returns a count with its noun, such as `1 peer` or `2 peers`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for text in ["8192", "8,192", "8k", "8K", "8KiB", "8 kB"] {
            assert_eq!(parse_size(text), Ok(8192));
        }
        assert_eq!(parse_size("1.5M"), Ok(3 << 19));
        for text in ["", "k", "-1", "1.5", "8x", "1..2", "1.000", "1,5", "0,100"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!(format_size(1536.0), "1.5 KiB");
        assert_eq!(format_size(0.0), "0 B");
    }

    #[test]
    fn counts() {
        for text in ["1100", "1,100", "1.1k", "1.1 K"] {
            assert_eq!(parse_count(text), Ok(1100), "{text}");
        }
        assert_eq!(parse_count("2M"), Ok(2_000_000));
        for text in ["", "0", "-1", "1.000", "1,5", "1KiB", "0.0001k", "66k"] {
            assert!(parse_count::<u16>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn types_of_service() {
        assert_eq!(
            ["84", "0x54", "0X54"].map(parse_tos),
            [Ok(84), Ok(84), Ok(84)]
        );
        assert!(parse_tos("256").is_err() && parse_tos("0x").is_err());
    }

    #[test]
    fn times() {
        assert_eq!(parse_time("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_time("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_time("2m"), Ok(Duration::from_secs(120)));
        for text in ["", "-1", "1d", "inf", "99999999999999999999999"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
        assert!(parse_limit("0").is_err());
        assert_eq!(
            [0.00042, 0.25, 3.5, 59.9, 61.0, 7500.0, 90000.0].map(format_time),
            [
                "0.42 ms",
                "250 ms",
                "3.5 s",
                "59 s",
                "1 min 1 s",
                "2 h 5 min",
                "1 d 1 h"
            ]
        );
    }
}
