//! A constant's name as the words that its author put together.

use super::knowledge::Topic;

pub(super) fn words(name: &str) -> Vec<String> {
    name.split('_').filter(|word| !word.is_empty()).map(str::to_ascii_uppercase).collect()
}

pub(super) fn has_word(name: &str, topic: Topic) -> bool {
    words(name).iter().any(|word| topic.lists(word))
}

pub(super) fn singular(word: &str) -> &str {
    word.strip_suffix('S').unwrap_or(word)
}

/// How many words two names start with alike.
pub(super) fn shared_words(a: &str, b: &str) -> usize {
    let split = |name| str::split(name, '_').filter(|word: &&str| !word.is_empty());
    split(a).zip(split(b)).take_while(|(a, b)| a == b).count()
}
