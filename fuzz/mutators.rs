//! Changes that keep an input well formed, which few of libFuzzer's own do.

use fastrand::Rng;
use serde_json::{Value, json};

const INTEGERS: [u64; 12] =
    [0, 1, 2, 3, 17, 255, 4096, 65_535, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX];
const FLOATS: [f64; 8] = [0.0, -1.0, 5e-324, 1e-30, 0.5, 1e30, f64::MAX, f64::MIN];
const WORDS: [&str; 8] =
    ["", "é", "corrupt", "error", "fail", "slow", "\x1b<script>\n", "R9G9->I4294967295.1->P7"];

/// Changes a value of the JSON that the input or one of its lines is, or else a line's number.
pub fn mutate(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let random = &mut Rng::with_seed(seed.into());
    let text = str::from_utf8(&data[..size]).ok().filter(|_| random.u8(..3) > 0);
    let changed = text.and_then(|text| in_json(text, random).or_else(|| in_line(text, random)));
    match changed.filter(|text| text.len() <= most) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
}

fn in_line(text: &str, random: &mut Rng) -> Option<String> {
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    // By length, since the long lines hold the most values.
    let place = text.as_bytes().iter().take(random.usize(..text.len().max(1)));
    let line = lines.get_mut(place.filter(|&&byte| byte == b'\n').count())?;
    let (name, value) = line.split_at(line.find('=').map_or(0, |sign| sign + 1));
    *line = name.to_owned() + &in_json(value, random).or_else(|| in_number(value, random))?;
    Some(lines.join("\n"))
}

fn in_number(text: &str, random: &mut Rng) -> Option<String> {
    let is_digit = |c: char| c.is_ascii_digit();
    let (digit, _) = random.choice(text.match_indices(is_digit).collect::<Vec<_>>())?;
    let (before, after) = text.split_at(digit);
    let (before, after) = (before.trim_end_matches(is_digit), after.trim_start_matches(is_digit));
    Some(format!("{before}{}{after}", random.choice(INTEGERS)?))
}

fn in_json(text: &str, random: &mut Rng) -> Option<String> {
    let mut whole: Value = serde_json::from_str(text).ok()?;
    let mut places = Vec::new();
    list_places(&whole, String::new(), &mut places);
    let other = whole.pointer(random.choice(&places)?)?.clone();
    let value = whole.pointer_mut(random.choice(&places)?)?;
    match (&mut *value, random.u8(..4)) {
        (Value::Array(items), 0) => items.extend(items.clone()),
        (Value::Array(items), 1) => items.reverse(),
        (Value::Array(items), _) => items.truncate(random.usize(..=items.len())),
        (Value::Object(fields), 0) => fields.extend(other.as_object()?.clone()),
        (Value::Object(fields), _) => {
            let key = random.choice(fields.keys())?.clone();
            fields.remove(&key);
        }
        (Value::Bool(truth), _) => *truth = !*truth,
        (Value::String(_), 0 | 1) if other.is_string() => *value = other,
        (Value::String(text), 2) => *text = in_number(text, random)?,
        (Value::String(_), _) => *value = json!(random.choice(WORDS)),
        (Value::Null, 0) => *value = other,
        (_, 0) => *value = Value::Null,
        (Value::Number(number), _) if number.is_f64() => *value = json!(random.choice(FLOATS)),
        _ => *value = json!(random.choice(INTEGERS)),
    }
    Some(whole.to_string())
}

fn list_places(value: &Value, place: String, places: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list_places(item, format!("{place}/{index}"), places);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        list_places(field, format!("{place}/{key}"), places);
    }
    places.push(place);
}
