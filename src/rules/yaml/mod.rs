//! Rule files, alone or inside Kubernetes manifests.
//!
//! They are read from the parser's events and not through serde, which stops at the first error.

mod comments;
mod count;
mod excerpt;
mod fields;
mod foreign;
mod manifest;
mod parse;
mod read;
mod scalars;
mod schema;
mod tree;

use std::borrow::Cow;

pub(crate) use schema::schema;

use super::spec::{Place, Placed};
use super::{Census, Compiler, Diagnostics, MAX_BYTES, Options, RuleSet, SourceFile};
use excerpt::Quoter;
use manifest::Position;
use tree::Tree;

/// Validates `files` together, and reports every error in them.
pub fn load(files: &[SourceFile], options: Options) -> Result<RuleSet, Diagnostics> {
    Loader { compiler: Compiler::new(options), ..Loader::default() }.load(files)
}

/// The same for files that envoyproxy/ratelimit has served, with a warning where it read them otherwise.
pub fn load_as_compat(files: &[SourceFile], options: Options) -> Result<RuleSet, Diagnostics> {
    let mut compiler = Compiler::new(options);
    compiler.is_compat = true;
    Loader { compiler, ..Loader::default() }.load(files)
}

#[derive(Default)]
struct Loader<'a> {
    compiler: Compiler,
    budget: parse::Budget,
    census: Census,
    quoter: Quoter<'a>,
    first_manifest: Option<Place>,
}

/// A limit on all files together was passed, so no more are read.
type TooLarge = Placed<String>;

impl<'a> Loader<'a> {
    fn load(mut self, files: &'a [SourceFile]) -> Result<RuleSet, Diagnostics> {
        if let Err(error) = self.read_files(files) {
            self.compiler.error(error.place, error.value);
        }
        if let Some(manifest) = self.first_manifest.filter(|_| self.compiler.is_empty()) {
            let message =
                "no ConfigMap in this manifest holds a file with `domain` and `descriptors`";
            self.compiler.error(manifest, message);
        }
        self.compiler.finish_quoting(|place| self.quoter.quote(place))
    }

    fn read_files(&mut self, files: &'a [SourceFile]) -> Result<(), TooLarge> {
        let mut bytes = 0;
        for file in files {
            let whole = self.compiler.source(&file.name);
            bytes += file.text.len();
            if bytes > MAX_BYTES {
                return Err(
                    whole.holds(format!("the rules are larger than {} MiB", MAX_BYTES >> 20))
                );
            }
            let text = file.text.strip_prefix('\u{feff}').unwrap_or(&file.text);
            let tree = parse::parse(text, whole.source, Position::WHOLE_FILE, &mut self.budget);
            for (content, position) in self.read(text.into(), tree, whole, Position::WHOLE_FILE)? {
                let whole = self.compiler.source(&file.name);
                let tree = parse::parse(&content, whole.source, position, &mut self.budget);
                if manifest::holds_rules(&content, tree.as_ref().ok()) {
                    self.read(content.into(), tree, whole, position)?;
                }
            }
        }
        Ok(())
    }

    /// Reads one text's rules, and returns the files in its ConfigMaps.
    fn read(
        &mut self,
        text: Cow<'a, str>,
        tree: Result<Tree, Placed<String>>,
        whole: Place,
        position: Position,
    ) -> Result<Vec<(String, Position)>, TooLarge> {
        let mut embedded = Vec::new();
        match (foreign::template(&text, &tree), &tree) {
            (Some(place), _) => self.compiler.error(place, foreign::TEMPLATE),
            (None, Err(error)) => self.compiler.error(error.place, &error.value),
            (None, Ok(tree)) => {
                let objects = tree.documents().filter(|document| manifest::is_object(*document));
                objects.for_each(|object| manifest::files(object, &text, &mut embedded));
                self.read_documents(tree, whole)?;
            }
        }
        self.quoter.add(whole.source, text, tree.ok(), position.indent());
        Ok(embedded)
    }

    fn read_documents(&mut self, tree: &Tree, whole: Place) -> Result<(), TooLarge> {
        let is_manifest = tree.documents().any(manifest::is_object);
        if is_manifest {
            self.first_manifest.get_or_insert(whole);
        }
        let documents =
            || tree.documents().filter(|it| !is_manifest || manifest::has_rule_fields(*it));
        documents().for_each(|document| count::rules(document, &mut self.census));
        self.census.check().map_err(|message| whole.holds(message))?;
        for (number, document) in documents().enumerate() {
            if let Some(message) = foreign::document(document) {
                self.compiler.error(whole, message);
                continue;
            }
            if self.compiler.is_compat && number > 0 && manifest::has_rule_fields(document) {
                let message = "this document applies here, while envoyproxy/ratelimit reads only \
                               a file's first: move it to a file of its own, or delete it";
                self.compiler.problems.warning(document.place(), message);
            }
            read::document(document, &mut self.compiler);
        }
        Ok(())
    }
}
