//! A B+ tree whose branches count the entries below each child.
//!
//! A node is freed when it empties and is never merged, which keeps the height logarithmic in the
//! number of insertions. Reads are optimistic and may mix versions, so every descent checks that the
//! level falls; the host retries an error that came from such a mix.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use super::Entry;
use super::node::{Item, MAX_ITEMS, Node, damaged, total};
use crate::{Db, ReadBuf, Result};

const ROOT: u64 = 0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    Insert,
    Remove,
}

pub(super) struct Tree<'a> {
    pub db: &'a Db,
    pub table: u64,
    pub prefix: Vec<u8>,
}

impl Tree<'_> {
    pub async fn len(&self) -> Result<u64> {
        self.root().await?.map_or(Ok(0), |root| Ok(total(&Node::parse(&root)?.items)))
    }

    pub async fn count_before(&self, score: i64, member: &[u8]) -> Result<u64> {
        let Some(mut record) = self.root().await? else { return Ok(0) };
        let mut before = 0u64;
        loop {
            let node = Node::parse(&record)?;
            if node.level == 0 {
                let position = node.items.partition_point(|item| item.entry() < (score, member));
                return Ok(before.saturating_add(position as u64));
            }
            let position = node.child_for((score, member));
            before = before.saturating_add(total(&node.items[..position]));
            record = self.child(node.items[position].child, node.level).await?;
        }
    }

    pub async fn range(&self, ranks: Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        // The nodes of one level that overlap the range, each with the rank of its first entry.
        let mut level: Vec<_> = self.root().await?.into_iter().map(|root| (root, 0u64)).collect();
        while !level.is_empty() {
            let (mut children, mut parent_level) = (Vec::new(), 0);
            for (record, mut rank) in level {
                let node = Node::parse(&record)?;
                parent_level = node.level;
                for item in node.items {
                    let end = rank.saturating_add(item.count);
                    if rank.max(ranks.start) < end.min(ranks.end) {
                        match node.level {
                            0 => entries
                                .push(Entry { score: item.score, member: item.member.into() }),
                            _ => children.push((self.key(item.child), rank)),
                        }
                    }
                    rank = end;
                }
                self.db.yield_now().await;
            }
            if children.is_empty() {
                break;
            }
            let records = self.db.multiget(self.table, children.iter().map(|(key, _)| key)).await?;
            level = (records.into_iter().zip(&children))
                .map(|(record, (_, rank))| Ok((below(parent_level, record)?, *rank)))
                .collect::<Result<_>>()?;
        }
        Ok(entries)
    }

    /// Inserts an entry that is absent, or removes one that is present.
    pub async fn edit(&self, edit: Edit, score: i64, member: &[u8]) -> Result<()> {
        let path = self.path_to((score, member)).await?;
        let mut nodes = Vec::with_capacity(path.len());
        for (id, record) in &path {
            nodes.push((*id, Node::parse(record)?));
        }
        let mut last_id = nodes.first().map_or(ROOT, |(_, root)| root.last_id);

        let (mut id, mut node) = nodes.pop().unwrap_or_default();
        match (edit, node.items.binary_search_by_key(&(score, member), Item::entry)) {
            (Edit::Insert, Err(at)) => {
                node.items.insert(at, Item { score, member, child: 0, count: 1 })
            }
            (Edit::Remove, Ok(at)) => drop(node.items.remove(at)),
            _ => return Err(damaged()),
        }
        while let Some((parent_id, mut parent)) = nodes.pop() {
            let position = parent.child_for((score, member));
            parent.items.splice(position..=position, self.store(id, node, &mut last_id).await?);
            (id, node) = (parent_id, parent);
        }
        self.store_root(node, last_id).await
    }

    /// The ids and records from the root down to the leaf where `entry` belongs.
    async fn path_to(&self, entry: (i64, &[u8])) -> Result<Vec<(u64, ReadBuf)>> {
        let mut path: Vec<_> = self.root().await?.into_iter().map(|root| (ROOT, root)).collect();
        while let Some((_, record)) = path.last().filter(|(_, record)| level(record) != Some(0)) {
            let node = Node::parse(record)?;
            let id = node.items[node.child_for(entry)].child;
            let child = self.child(id, node.level).await?;
            path.push((id, child));
        }
        Ok(path)
    }

    /// Writes a node as none, one or two records, and returns its parent's items for them.
    async fn store<'n>(
        &self,
        id: u64,
        mut node: Node<'n>,
        last_id: &mut u64,
    ) -> Result<Vec<Item<'n>>> {
        if node.items.is_empty() {
            self.db.delete(self.table, &self.key(id)).await?;
            return Ok(Vec::new());
        }
        if node.items.len() <= MAX_ITEMS {
            return Ok(vec![self.write(id, &node).await?]);
        }
        let right = Node { items: node.items.split_off(node.items.len() / 2), ..node };
        *last_id += 1;
        Ok(vec![self.write(id, &node).await?, self.write(*last_id, &right).await?])
    }

    async fn store_root(&self, mut root: Node<'_>, mut last_id: u64) -> Result<()> {
        if root.items.len() > MAX_ITEMS {
            last_id += 1;
            let level = root.level.checked_add(1).ok_or_else(damaged)?;
            root = Node { level, last_id, items: self.store(last_id, root, &mut last_id).await? };
        } else if let (1.., [only]) = (root.level, &root.items[..]) {
            // The only child takes the root's place.
            let record = self.child(only.child, root.level).await?;
            self.db.delete(self.table, &self.key(only.child)).await?;
            return self.write(ROOT, &Node { last_id, ..Node::parse(&record)? }).await.map(drop);
        }
        root.last_id = last_id;
        self.store(ROOT, root, &mut last_id).await.map(drop)
    }

    async fn write<'n>(&self, id: u64, node: &Node<'n>) -> Result<Item<'n>> {
        self.db.set(self.table, &self.key(id), &node.encode()).await?;
        Ok(Item { child: id, count: total(&node.items), ..node.items[0] })
    }

    async fn root(&self) -> Result<Option<ReadBuf>> {
        self.db.get(self.table, &self.key(ROOT)).await
    }

    async fn child(&self, id: u64, parent_level: u8) -> Result<ReadBuf> {
        below(parent_level, self.db.get(self.table, &self.key(id)).await?)
    }

    fn key(&self, id: u64) -> Vec<u8> {
        [&self.prefix[..], b"n", &id.to_le_bytes()].concat()
    }
}

fn level(record: &[u8]) -> Option<u8> {
    record.get(1).copied()
}

/// Checks that a child exists and is one level below its parent.
fn below(parent_level: u8, record: Option<ReadBuf>) -> Result<ReadBuf> {
    let expected = parent_level.checked_sub(1).ok_or_else(damaged)?;
    record.filter(|record| level(record) == Some(expected)).ok_or_else(damaged)
}
