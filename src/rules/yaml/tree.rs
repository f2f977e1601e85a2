//! A YAML file as a flat list of nodes, with scalars as written and aliases left unexpanded.

use crate::rules::spec::Place;

/// In file order, each collection before its contents.
pub(super) struct Tree {
    pub source: u32,
    pub slots: Vec<StoredNode>,
    /// The scalars, end to end.
    pub texts: String,
}

pub(super) struct StoredNode {
    pub kind: Kind,
    pub line: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// `from..to` is its range in [`Tree::texts`].
    Scalar {
        from: u32,
        to: u32,
        plain: bool,
    },
    /// `after` is the index that follows its contents.
    List {
        after: u32,
    },
    Map {
        after: u32,
    },
    Alias {
        target: u32,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    tree: &'a Tree,
    pub index: usize,
}

/// A mapping's key and value.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub name: Node<'a>,
    pub value: Node<'a>,
    /// It comes from a `<<` key.
    pub merged: bool,
}

impl StoredNode {
    pub(super) fn range(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Tree {
    pub(crate) fn documents(&self) -> impl Iterator<Item = Node<'_>> {
        self.siblings(0, self.slots.len())
    }

    pub(crate) fn nodes_from(&self, first: usize) -> impl Iterator<Item = Node<'_>> {
        (first..self.slots.len()).map(|index| Node { tree: self, index })
    }

    fn siblings(&self, mut next: usize, end: usize) -> impl Iterator<Item = Node<'_>> {
        std::iter::from_fn(move || {
            let index = Some(next).filter(|next| *next < end)?;
            next = match self.slots[index].kind {
                Kind::List { after } | Kind::Map { after } => after as usize,
                Kind::Scalar { .. } | Kind::Alias { .. } => index + 1,
            };
            Some(Node { tree: self, index })
        })
    }
}

impl<'a> Node<'a> {
    /// The node itself, or the one that this alias names.
    pub(crate) fn resolved(self) -> Self {
        match self.tree.slots[self.index].kind {
            Kind::Alias { target } => Self { index: target as usize, ..self },
            _ => self,
        }
    }

    pub(crate) fn is_alias(self) -> bool {
        self.resolved().index != self.index
    }

    fn kind(self) -> Kind {
        self.tree.slots[self.resolved().index].kind
    }

    /// A collection is marked by the first thing in it.
    pub(super) fn place(self) -> Place {
        match self.tree.slots[self.index] {
            StoredNode { kind: Kind::List { after } | Kind::Map { after }, .. }
                if self.index + 1 < after as usize =>
            {
                Self { index: self.index + 1, ..self }.place()
            }
            StoredNode { line, start, end, .. } => {
                Place { source: self.tree.source, line, start, end }
            }
        }
    }

    pub(super) fn text(self) -> Option<&'a str> {
        let Kind::Scalar { from, to, .. } = self.kind() else { return None };
        Some(&self.tree.texts[from as usize..to as usize])
    }

    /// The text of a scalar that is neither quoted nor tagged as a string.
    pub(crate) fn plain_text(self) -> Option<&'a str> {
        self.text().filter(|_| matches!(self.kind(), Kind::Scalar { plain: true, .. }))
    }

    pub(super) fn is_null(self) -> bool {
        matches!(self.plain_text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    pub(crate) fn is_map(self) -> bool {
        matches!(self.kind(), Kind::Map { .. })
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self.kind(), Kind::List { .. })
    }

    fn children(self) -> impl Iterator<Item = Node<'a>> {
        let end = match self.kind() {
            Kind::List { after } | Kind::Map { after } => after as usize,
            _ => 0,
        };
        self.tree.siblings(self.resolved().index + 1, end)
    }

    /// A list's items, or else the node itself.
    pub(crate) fn one_or_many(self) -> impl Iterator<Item = Node<'a>> {
        let is_list = self.is_list();
        self.children().take_while(move |_| is_list).chain((!is_list).then_some(self))
    }

    /// The value of a mapping's field, unless it is null.
    pub(super) fn field(self, name: &str) -> Option<Node<'a>> {
        let pairs = self.is_map().then(|| self.pairs())?;
        let last = pairs.into_iter().rfind(|pair| pair.name.text() == Some(name))?;
        Some(last.value).filter(|value| !value.is_null())
    }

    /// A mapping's pairs with merge keys expanded. Of two with one name, the later counts.
    pub(super) fn pairs(self) -> Vec<Pair<'a>> {
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        let mut children = self.children();
        while let (Some(name), Some(value)) = (children.next(), children.next()) {
            if name.plain_text() == Some("<<") && value.one_or_many().all(Node::is_map) {
                let maps: Vec<_> = value.one_or_many().collect();
                let pairs = maps.into_iter().rev().flat_map(Node::pairs);
                merged.extend(pairs.map(|pair| Pair { merged: true, ..pair }));
            } else {
                own.push(Pair { name, value, merged: false });
            }
        }
        own.splice(..0, merged);
        own
    }
}
