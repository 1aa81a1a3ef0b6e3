//! What differs between two readings of the file.

use toml::Spanned;
use toml::de::DeValue;

use super::settings::ConfigFile;
use crate::error::PluginError;

impl ConfigFile {
    /// Whether both give a plugin the same settings, however they are laid out.
    pub(crate) fn has_same_settings<'a>(&'a self, other: &'a Self, plugin: &str) -> bool {
        let params = |file: &'a Self| file.0.entry(plugin)?.get_ref().get("params");
        are_same(params(self), params(other))
            && are_same(self.0.own_keys(plugin).as_ref(), other.0.own_keys(plugin).as_ref())
    }

    /// Fails if the file seems to have been read before all of it was written. Only a cut in a number, or
    /// between lines, leaves valid TOML.
    pub(crate) fn check_is_whole(&self, earlier: &Self) -> Result<(), PluginError> {
        let (text, earlier) = (self.0.text(), earlier.0.text());
        if text.trim().is_empty() && !earlier.trim().is_empty() {
            return Err(self.error(
                "it is empty, so it may be half-written; to mean that, put a comment in it",
            ));
        }
        if earlier.ends_with('\n') && text.ends_with(|last: char| last.is_ascii_digit()) {
            let problem =
                "it ends in a digit, so it may be half-written; if it is whole, end the line";
            return Err(self.0.error(text.len()..text.len(), problem));
        }
        Ok(())
    }

    /// Fails if the plugin's entry comes last, and lacks a key that it had.
    pub(crate) fn check_last_entry(&self, earlier: &Self, plugin: &str) -> Result<(), PluginError> {
        let is_last = |&(list, at): &(_, usize)| {
            self.0.top(list).is_some_and(|it| it.get_ref().get(at + 1).is_none())
        };
        let has = |file: &Self, key| {
            file.0.entry(plugin).is_some_and(|it| it.get_ref().get(key).is_some())
        };
        let lost = ["inputs", "uses", "params"]
            .into_iter()
            .find(|key| has(earlier, *key) && !has(self, *key));
        match lost.filter(|_| self.0.instances.get(plugin).is_some_and(is_last)) {
            Some(key) => {
                let problem = format!(
                    "it ends before the `{key}` that `{plugin}` had, so it may be half-written; \
                     if it is whole, move that entry up, or leave the key there and empty"
                );
                Err(self.error_about(plugin, &problem))
            }
            None => Ok(()),
        }
    }
}

/// A table that is left out is the same as an empty one.
fn are_same(left: Option<&Spanned<DeValue<'_>>>, right: Option<&Spanned<DeValue<'_>>>) -> bool {
    let empty = DeValue::Table(Default::default());
    are_equal(left.map_or(&empty, Spanned::get_ref), right.map_or(&empty, Spanned::get_ref))
}

fn are_equal(left: &DeValue<'_>, right: &DeValue<'_>) -> bool {
    use DeValue::{Array, Boolean, Datetime, Float, Integer, String, Table};

    match (left, right) {
        (String(left), String(right)) => left == right,
        (Integer(left), Integer(right)) => {
            (left.as_str(), left.radix()) == (right.as_str(), right.radix())
        }
        (Float(left), Float(right)) => left.as_str() == right.as_str(),
        (Boolean(left), Boolean(right)) => left == right,
        (Datetime(left), Datetime(right)) => left == right,
        (Array(left), Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right.iter()).all(|(a, b)| are_equal(a.get_ref(), b.get_ref()))
        }
        (Table(left), Table(right)) => {
            let is_there = |(key, a): (_, &Spanned<_>)| {
                right.get(key).is_some_and(|b| are_equal(a.get_ref(), b.get_ref()))
            };
            left.len() == right.len() && left.iter().all(is_there)
        }
        _ => false,
    }
}
