//! Finds the limits with `per` that count a client, from the client's entries alone.
//!
//! For each list of keys there is a tree that has only the levels with those keys. Rules that
//! differ in their other levels share its nodes, so a search does not grow with their number.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::address::{REMOTE_ADDRESS, parse_client};
use super::per::Per;
use super::{MatchBudget, MatchKind, Rule, RuleLimit, RuleSet};
use crate::descriptor::{DescriptorId, Entry};

type NodeId = usize;
/// A position among the sorted keys, and a digest of the rules that compete for that entry. An exact
/// value has no digest, since it wins whatever stands beside it.
type Fork = (usize, Option<u64>);
/// What a rule matches.
type Choice = (MatchKind, Arc<[u8]>);

#[derive(Default)]
pub(super) struct PerIndex {
    /// By a digest of the domain and the sorted keys.
    roots: HashMap<u64, NodeId>,
    nodes: Vec<Node>,
    edges: HashMap<(NodeId, Fork, Choice), NodeId>,
}

#[derive(Default)]
struct Node {
    /// Each with one of the rules that it stands for.
    forks: SmallVec<[(Fork, usize); 1]>,
    /// The index of a rule, and of a limit in it.
    limits: SmallVec<[(usize, usize); 1]>,
}

/// Leaves out the values, which may be secrets.
impl std::fmt::Debug for PerIndex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PerIndex").finish_non_exhaustive()
    }
}

fn digest(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn digest_of_root<'a>(domain: &[u8], keys: impl Iterator<Item = &'a [u8]>) -> u64 {
    keys.fold(digest(domain), |before, key| digest((before, key)))
}

/// An address has many spellings, and an exact value takes them all.
fn exact(key: &[u8], value: &[u8]) -> Choice {
    let address = (key == REMOTE_ADDRESS.as_bytes()).then(|| parse_client(value)).flatten();
    (MatchKind::Exact, address.map_or_else(|| value.into(), |it| it.to_string().as_bytes().into()))
}

fn choice_of(rule: &Rule) -> Choice {
    match &rule.selector {
        it if it.kind == MatchKind::Exact => exact(it.key.as_bytes(), it.text.as_bytes()),
        it => (it.kind, it.text.clone().into()),
    }
}

/// The rules with one key under one parent.
fn group_of(rule: &Rule) -> (&str, Option<usize>, &str) {
    (&rule.domain, rule.parent, &rule.selector.key)
}

impl PerIndex {
    pub(super) fn new(set: &RuleSet) -> Self {
        let mut index = Self::default();
        let named: HashSet<_> = set.limits_with_per().flat_map(|(.., per)| &per.keys).collect();
        let mut rivals = HashMap::<_, u64>::default();
        for rule in set.rules.iter().filter(|rule| named.contains(&rule.selector.key)) {
            let rivals = rivals.entry(group_of(rule)).or_default();
            *rivals = digest((*rivals, rule.selector.kind, &rule.selector.text));
        }
        let (mut forks, mut listed) = (HashSet::default(), HashSet::default());
        for (rule, at, per) in set.limits_with_per() {
            let keys = per.keys.iter().map(|key| key.as_bytes());
            let root = index.roots.entry(digest_of_root(rule.domain.as_bytes(), keys));
            let mut node = *root.or_insert_with(|| add_node(&mut index.nodes));
            let mut grouping = if per.keys.is_empty() { digest(rule.index) } else { 0 };
            for (position, level) in chosen_levels(set, rule, per) {
                let selector = &level.selector;
                let is_exact = selector.kind == MatchKind::Exact;
                let fork = (position, (!is_exact).then(|| rivals[&group_of(level)]));
                if forks.insert((node, fork)) {
                    index.nodes[node].forks.push((fork, level.index));
                }
                let edge = index.edges.entry((node, fork, choice_of(level)));
                node = *edge.or_insert_with(|| add_node(&mut index.nodes));
                let prefix = selector.ip_prefix.map(|bits| (bits.v4, bits.v6));
                grouping = digest((grouping, selector.shared, prefix));
            }
            if listed.insert((node, grouping, per.tag, rule.limits()[at].limit)) {
                index.nodes[node].limits.push((rule.index, at));
            }
        }
        index
    }
}

fn add_node(nodes: &mut Vec<Node>) -> NodeId {
    nodes.push(Node::default());
    nodes.len() - 1
}

/// From the top down, each with its position among the keys of `per`.
fn chosen_levels<'a>(
    set: &'a RuleSet,
    rule: &'a Rule,
    per: &'a Per,
) -> impl Iterator<Item = (usize, &'a Rule)> {
    let position = |depth| per.depths.iter().position(|chosen| *chosen == depth);
    set.lineage(rule).zip(0..).filter_map(move |(level, depth)| Some((position(depth)?, level)))
}

impl RuleSet {
    /// The limits that are counted `per` exactly the keys of `entries`, in rules that their values
    /// can reach, each with the client's identity. They are in file order, and those that repeat a
    /// bucket and its numbers are left out. Matching has no budget, so this is for operators' input.
    pub fn limits_per(
        &self,
        domain: &[u8],
        entries: &[Entry],
    ) -> Vec<(DescriptorId, &Rule, &RuleLimit)> {
        let index = &self.per_index;
        let mut entries: SmallVec<[_; 4]> = entries.iter().collect();
        entries.sort_by_key(|entry| &entry.key);
        let root = digest_of_root(domain, entries.iter().map(|entry| &*entry.key));
        let mut pending: SmallVec<[NodeId; 8]> =
            index.roots.get(&root).copied().into_iter().collect();
        let mut reached = SmallVec::<[_; 8]>::new();
        while let Some(node) = pending.pop() {
            reached.extend_from_slice(&index.nodes[node].limits);
            pending.extend(index.nodes[node].forks.iter().filter_map(|&(fork, example)| {
                let choice = self.choice_at(fork, &self.rules[example], entries[fork.0])?;
                index.edges.get(&(node, fork, choice)).copied()
            }));
        }
        reached.sort_unstable();
        let mut seen = HashSet::default();
        let counted = reached.into_iter().filter_map(|(rule, at)| {
            let (rule, limit) = (&self.rules[rule], &self.rules[rule].limits()[at]);
            let client = limit.per.as_ref()?.client(self, rule, |position| entries[position]);
            seen.insert((limit.bucket(client), limit.limit)).then_some((client, rule, limit))
        });
        counted.collect()
    }

    fn choice_at(&self, (_, rivals): Fork, example: &Rule, entry: &Entry) -> Option<Choice> {
        if rivals.is_none() {
            return Some(exact(&entry.key, &entry.value));
        }
        let level = match example.parent {
            Some(parent) => &self.nested_levels[parent],
            None => &self.top_levels[self.domain_indexes[example.domain.as_bytes()]],
        };
        let taken = level.find(entry, &[], &mut MatchBudget::of(usize::MAX)).ok()??;
        Some(choice_of(&self.rules[taken]))
    }

    /// Each with its rule and its index there.
    pub(super) fn limits_with_per(&self) -> impl Iterator<Item = (&Rule, usize, &Per)> {
        self.rules.iter().flat_map(|rule| {
            let limits = rule.limits().iter().enumerate();
            limits.filter_map(move |(at, limit)| Some((rule, at, limit.per.as_deref()?)))
        })
    }
}
