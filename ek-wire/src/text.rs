//! Text for the errors that cross with values.

/// Short enough for any message, and on one line, whatever it quotes.
pub fn brief(text: &str) -> String {
    text.chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
