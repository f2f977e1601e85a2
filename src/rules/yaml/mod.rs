//! Rule files.
//!
//! They are read from the parser's events and not through serde, which stops at the first error.

mod count;
mod excerpt;
mod fields;
mod parse;
mod read;
mod scalars;
mod schema;
mod tree;

pub use schema::schema;

use super::{Census, Compiler, Diagnostics, MAX_BYTES, Options, RuleSet, SourceFile};
use excerpt::Quoter;

/// Validates `files` together, and reports every error in them.
pub fn load(files: &[SourceFile], options: Options) -> Result<RuleSet, Diagnostics> {
    let mut compiler = Compiler::new(options);
    let mut budget = parse::Budget::default();
    let mut census = Census::default();
    let mut quoters = Vec::new();
    let mut bytes = 0;
    for file in files {
        let whole = compiler.source(&file.name);
        bytes += file.text.len();
        if bytes > MAX_BYTES {
            compiler.error(whole, format!("the rules are larger than {} MiB", MAX_BYTES >> 20));
            break;
        }
        let text = file.text.strip_prefix('\u{feff}').unwrap_or(&file.text);
        let tree = parse::parse(text, whole.source, &mut budget)
            .map_err(|error| compiler.error(error.place, error.value))
            .ok();
        let documents = || tree.iter().flat_map(tree::Tree::documents);
        documents().for_each(|document| count::rules(document, &mut census));
        if let Err(message) = census.check() {
            compiler.error(whole, message);
            break;
        }
        documents().for_each(|document| read::document(document, &mut compiler));
        quoters.push(Quoter::new(text, tree));
    }
    compiler.finish_quoting(|place| quoters.get(place.source as usize)?.quote(place))
}
