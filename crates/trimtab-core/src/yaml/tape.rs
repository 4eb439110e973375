//! The input as a flat list of nodes, and the limits on it.
//!
//! A node costs a small fraction of the value that it becomes, and an alias stays a reference.
//! So input beyond a limit is refused before it has cost much.

use std::collections::HashMap;

use super::error::{Cause, Fault};
use super::limits::{MAX_ALIAS_BYTES, MAX_ALIAS_NODES, MAX_ANCHORS, MAX_DEPTH, MAX_NODES};
use super::scalar::Scalar;

/// The anchor id of a node that has none.
pub(super) const NO_ANCHOR: usize = 0;

pub(super) enum Node<'a> {
    Scalar(Scalar<'a>),
    /// Its items follow, up to the index `end`.
    List {
        end: usize,
    },
    /// Its keys and values follow in turn, up to the index `end`.
    Map {
        end: usize,
    },
    Alias {
        target: usize,
    },
}

/// The nodes of all documents, each parent before its children.
#[derive(Default)]
pub(super) struct Tape<'a> {
    nodes: Vec<Node<'a>>,
    lines: Vec<u32>,
    open: Vec<Extent>,
    anchors: HashMap<usize, Extent>,
    aliased_nodes: usize,
    aliased_bytes: usize,
}

/// Where a node is, and how large it is once its aliases are expanded.
#[derive(Clone, Copy)]
struct Extent {
    index: usize,
    anchor: usize,
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl<'a> Tape<'a> {
    pub(super) fn scalar(
        &mut self,
        scalar: Scalar<'a>,
        anchor: usize,
        line: usize,
    ) -> Result<(), Fault> {
        let bytes = if let Scalar::Text(text) = &scalar { text.len() } else { 0 };
        let index = self.push(Node::Scalar(scalar), line)?;
        self.finish(Extent { index, anchor, nodes: 1, bytes, depth: 0 });
        Ok(())
    }

    pub(super) fn open_list(&mut self, anchor: usize, line: usize) -> Result<(), Fault> {
        self.open(Node::List { end: 0 }, anchor, line)
    }

    pub(super) fn open_map(&mut self, anchor: usize, line: usize) -> Result<(), Fault> {
        self.open(Node::Map { end: 0 }, anchor, line)
    }

    /// Ends the innermost list or map.
    pub(super) fn close(&mut self) {
        let Some(extent) = self.open.pop() else { return };
        let length = self.nodes.len();
        if let Node::List { end } | Node::Map { end } = &mut self.nodes[extent.index] {
            *end = length;
        }
        self.finish(extent);
    }

    pub(super) fn alias(&mut self, anchor: usize, line: usize) -> Result<(), Fault> {
        // The parser refuses unknown anchors, so one that is missing here is still open.
        let target = *self.anchors.get(&anchor).ok_or_else(|| Cause::RecursiveAlias.at(line))?;
        self.aliased_nodes += target.nodes;
        self.aliased_bytes += target.bytes;
        if self.aliased_nodes > MAX_ALIAS_NODES || self.aliased_bytes > MAX_ALIAS_BYTES {
            return Err(Cause::TooMuchAliasing.at(line));
        }
        if self.open.len() + target.depth > MAX_DEPTH {
            return Err(Cause::TooDeep.at(line));
        }
        let index = self.push(Node::Alias { target: target.index }, line)?;
        self.finish(Extent { index, anchor: NO_ANCHOR, ..target });
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// How many nodes, and how many bytes of text, the aliases add.
    pub(super) fn aliased(&self) -> (usize, usize) {
        (self.aliased_nodes, self.aliased_bytes)
    }

    pub(super) fn node(&self, index: usize) -> &Node<'a> {
        &self.nodes[index]
    }

    pub(super) fn line(&self, index: usize) -> usize {
        self.lines[index] as usize
    }

    /// The index of each document's root.
    pub(super) fn roots(&self) -> impl Iterator<Item = usize> {
        self.siblings(0, self.nodes.len())
    }

    pub(super) fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        self.siblings(parent + 1, self.end(parent))
    }

    fn siblings(&self, first: usize, end: usize) -> impl Iterator<Item = usize> {
        let within = move |index: usize| (index < end).then_some(index);
        std::iter::successors(within(first), move |&index| within(self.end(index)))
    }

    fn end(&self, index: usize) -> usize {
        match self.nodes[index] {
            Node::List { end } | Node::Map { end } => end.max(index + 1),
            Node::Scalar(_) | Node::Alias { .. } => index + 1,
        }
    }

    fn open(&mut self, node: Node<'a>, anchor: usize, line: usize) -> Result<(), Fault> {
        if self.open.len() == MAX_DEPTH {
            return Err(Cause::TooDeep.at(line));
        }
        let index = self.push(node, line)?;
        self.open.push(Extent { index, anchor, nodes: 1, bytes: 0, depth: 1 });
        Ok(())
    }

    fn push(&mut self, node: Node<'a>, line: usize) -> Result<usize, Fault> {
        if self.nodes.len() == MAX_NODES {
            return Err(Cause::TooManyNodes.at(line));
        }
        if self.anchors.len() > MAX_ANCHORS {
            return Err(Cause::TooManyAnchors.at(line));
        }
        self.nodes.push(node);
        self.lines.push(u32::try_from(line).unwrap_or(u32::MAX));
        Ok(self.nodes.len() - 1)
    }

    fn finish(&mut self, extent: Extent) {
        if extent.anchor != NO_ANCHOR {
            self.anchors.insert(extent.anchor, extent);
        }
        if let Some(parent) = self.open.last_mut() {
            parent.nodes += extent.nodes;
            parent.bytes += extent.bytes;
            parent.depth = parent.depth.max(extent.depth + 1);
        }
    }
}
