//! How the status page writes numbers, and text from users.

use indicatif::HumanCount;
use maud::Render;

use crate::report::Plain;

/// HTML escaping leaves bidirectional controls alone, so all text from users goes through [`Plain`].
impl Render for Plain<'_> {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}

pub(super) fn format_count(count: u64) -> String {
    HumanCount(count).to_string()
}
