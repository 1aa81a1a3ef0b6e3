//! Reads the file of commands. Blank lines, and lines that begin with `#`, are skipped.

use std::collections::BTreeMap;
use std::path::Path;

/// The commands, by name.
pub fn read(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path:?}: {error}"))?;
    let mut commands = BTreeMap::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, command) =
            line.split_once(':').map_or(("", ""), |(name, command)| (name.trim(), command.trim()));
        if name.is_empty() || name.contains(char::is_whitespace) || command.is_empty() {
            return Err(format!("{path:?}, line {number}: expected `name: command`"));
        }
        if commands.insert(name.to_owned(), command.to_owned()).is_some() {
            return Err(format!("{path:?}, line {number}: `{name}` is there twice"));
        }
    }
    Ok(commands)
}
