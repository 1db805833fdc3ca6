//! Reading the environment. It remembers what was read, to list that and to warn of the rest.

mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use itertools::Itertools;

use self::table::{Row, Rule, SECTIONS};
use crate::error::{Error, Result};
use crate::text::{printable, quoted};
use crate::units::parse_size;

const MAX_LIST: usize = 4096;

#[derive(Default)]
pub(super) struct Variables {
    set: BTreeMap<&'static str, String>,
    read: RefCell<BTreeMap<&'static str, Reading>>,
}

/// A value in force, as it is listed. A list has its length, and its items in place of a meaning.
type Reading = (String, Option<String>);

fn rows() -> impl Iterator<Item = &'static Row> {
    SECTIONS.iter().flat_map(|(_, rows)| *rows)
}

/// Takes a sign and the suffixes of a size.
fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let is_whole = !digits.contains('.');
    Some(sign * i64::try_from(parse_size(digits).ok().filter(|_| is_whole)?).ok()?)
}

impl Variables {
    /// An empty value counts as none.
    pub(super) fn new(look_up: impl Fn(&str) -> Option<String>) -> Self {
        let values = rows().filter_map(|&(name, ..)| Some((name, look_up(name)?.trim().into())));
        let set = values.filter(|(_, value): &(_, String)| !value.is_empty()).collect();
        Self { set, read: RefCell::default() }
    }

    /// Says why the variable cannot have its value.
    pub(super) fn refusal(&self, name: &str, why: impl Display) -> Error {
        match self.set.get(name) {
            Some(value) => Error::input(format!("{name} cannot be {}: {why}", quoted(value))),
            None => Error::input(format!("{name} cannot keep its default: {why}")),
        }
    }

    /// Refuses the variable's value unless the condition holds.
    pub(super) fn require(&self, holds: bool, name: &str, why: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.refusal(name, why)) }
    }

    /// As [`Self::number`], for a variable that leaves a choice to busmark unless it is set.
    pub(super) fn given(
        &self,
        name: &'static str,
        allowed: RangeInclusive<u32>,
    ) -> Result<Option<u32>> {
        self.is_set(name).then(|| self.number(name, 0, allowed)).transpose()
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.set.contains_key(name)
    }

    /// Records the value in force, for the listing.
    pub(super) fn record(&self, name: &'static str, value: impl ToString) {
        self.remember(name, (value.to_string(), None));
    }

    fn remember(&self, name: &'static str, reading: Reading) {
        debug_assert!(rows().any(|row| (row.0, row.1) == (name, Rule::Honoured)), "{name}");
        self.read.borrow_mut().insert(name, reading);
    }

    pub(super) fn text(&self, name: &'static str) -> Option<&str> {
        let text = self.set.get(name).map(String::as_str);
        self.record(name, text.unwrap_or("0"));
        text
    }

    pub(super) fn text_or<'a>(&'a self, name: &'static str, default: &'a str) -> &'a str {
        let text = self.text(name).unwrap_or(default);
        self.record(name, text);
        text
    }

    pub(super) fn integer(&self, name: &'static str, default: i64) -> Result<i64> {
        let value = self.text(name).map_or(Some(default), integer);
        let value = value.ok_or_else(|| self.refusal(name, "it must be a whole number"))?;
        self.record(name, value);
        Ok(value)
    }

    pub(super) fn switch(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.integer(name, default.into())? != 0)
    }

    pub(super) fn number(
        &self,
        name: &'static str,
        default: u32,
        allowed: RangeInclusive<u32>,
    ) -> Result<u32> {
        self.within(name, self.integer(name, default.into())?, &allowed)
    }

    /// The item that the variable gives the position of.
    pub(super) fn choice<T: Copy>(&self, name: &'static str, at: u32, items: &[T]) -> Result<T> {
        Ok(items[self.number(name, at, 0..=items.len() as u32 - 1)? as usize])
    }

    fn within(&self, name: &str, value: i64, allowed: &RangeInclusive<u32>) -> Result<u32> {
        u32::try_from(value).ok().filter(|value| allowed.contains(value)).ok_or_else(|| {
            self.refusal(name, format!("it must be from {} to {}", allowed.start(), allowed.end()))
        })
    }

    /// Numbers and ranges such as `8,0-3`, in the order given.
    pub(super) fn list(
        &self,
        name: &'static str,
        default: &[u32],
        allowed: RangeInclusive<u32>,
    ) -> Result<Vec<u32>> {
        let mut values = Vec::new();
        for item in self.text(name).into_iter().flat_map(|text| text.split(',')) {
            let ends = <[_; 2]>::from(item.split_once('-').unwrap_or((item, item))).map(integer);
            let (first, last) = match ends {
                [Some(first), Some(last)] if first <= last => (first, last),
                _ => return Err(self.refusal(name, "it must be a list such as 1,2,8-12")),
            };
            let range = self.within(name, first, &allowed)?..=self.within(name, last, &allowed)?;
            values.extend(range.take(MAX_LIST + 1));
            if values.len() > MAX_LIST {
                return Err(self.refusal(name, format!("the limit is {MAX_LIST} numbers")));
            }
        }
        if values.is_empty() {
            values = default.to_vec();
        }
        let items = (!values.is_empty()).then(|| values.iter().join(","));
        self.remember(name, (values.len().to_string(), items));
        Ok(values)
    }

    /// Upper-case letters out of `allowed`, in the order given.
    pub(super) fn letters(
        &self,
        name: &'static str,
        default: &str,
        allowed: &str,
    ) -> Result<Vec<char>> {
        let letters: Vec<_> = self.text_or(name, default).to_uppercase().chars().collect();
        let is_sound = letters.iter().all(|&c| allowed.contains(c)) && letters.iter().all_unique();
        self.require(is_sound, name, format!("it takes the letters {allowed}, each once at most"))?;
        Ok(letters)
    }

    fn differs(&self, name: &str, usual: &str) -> bool {
        let same_number = |value| integer(value).is_some_and(|n| Some(n) == integer(usual));
        self.set.get(name).is_some_and(|value| !same_number(value))
    }

    /// A remark on each variable that is set to no effect. Call it once all have been read.
    pub(super) fn idle(&self) -> Vec<String> {
        let remark = |&(name, rule, why): &Row| match rule {
            Rule::Idle(usual) if self.differs(name, usual) => {
                Some(format!("{name} has no effect: {why}"))
            }
            Rule::Honoured if self.set.contains_key(name) => {
                let is_read = self.read.borrow().contains_key(name);
                (!is_read).then(|| format!("{name} has no effect on this command"))
            }
            _ => None,
        };
        rows().filter_map(remark).collect()
    }

    /// The values in force: the common ones, and under `preset` those that it has read.
    pub(super) fn listing(&self, preset: Option<&str>, csv: bool) -> String {
        let read = self.read.borrow();
        let line = |&(name, rule, meaning): &Row| {
            let (value, meaning) = match (read.get(name), rule) {
                (Some((value, items)), _) => {
                    (printable(value), items.as_deref().unwrap_or(meaning))
                }
                (None, Rule::Idle(usual)) => (usual.into(), meaning),
                (None, Rule::Honoured) => return None,
            };
            let (equals, colon) = if csv { (",", ",") } else { (" = ", " : ") };
            Some(format!("{name:<20}{equals}{value:>12}{colon}{meaning}\n"))
        };
        let [(_, common), (_, of_presets), ..] = SECTIONS;
        let mut text = String::from(match csv {
            true => "EnvVar,Value,Description,(TransferBench)\n",
            false => "[Common]                              (Suppress by setting HIDE_ENV=1)\n",
        });
        text.extend(common.iter().filter_map(line));
        text += "\n";
        if let Some(preset) = preset {
            text.extend((!csv).then(|| format!("[{preset} Related]\n")));
            text.extend(of_presets.iter().filter(|row| row.1 == Rule::Honoured).filter_map(line));
            text += "\n";
        }
        text
    }
}

/// What `envvars` prints.
pub(super) fn manual() -> String {
    let mut text = String::new();
    for (title, rows) in SECTIONS {
        text += &format!("{title} environment variables:\n{}\n", "=".repeat(title.len() + 23));
        for &(name, rule, meaning) in rows {
            let treatment = if rule == Rule::Honoured { "" } else { " (no effect)" };
            text += &format!(" {name:<28} - {meaning}{treatment}\n");
        }
        text += "\n";
    }
    text
}
