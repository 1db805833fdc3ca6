//! Lists of numbers, as flags take them.

use crate::text::quoted;

/// Reads `0,2-5` or `1..8`, in the order given. There may be at most `most`.
pub(crate) fn parse_numbers(text: &str, most: usize) -> Result<Vec<u32>, String> {
    let mut numbers = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        let range = || Some(first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()?);
        let Some(range) = range().filter(|range| !range.is_empty()) else {
            return Err(format!("{} is no number or range, such as 2 or 1..8", quoted(item)));
        };
        numbers.extend(range.take(most + 1));
        if numbers.len() > most {
            return Err(format!("the list is over the limit of {most} numbers"));
        }
    }
    Ok(numbers)
}
