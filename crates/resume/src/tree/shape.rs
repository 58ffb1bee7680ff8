//! Plans the forks that give a tree its parents, sessions and groups again.
//!
//! A process can enter a session only by being forked in it, and a group only while that exists.
//! Where the one that made this possible has ended, a *ghost* stands in for it: a process that is
//! forked, does that job, and ends before the job goes on.

use std::collections::{HashMap, HashSet};

use crate::process::Kin;

pub struct Shape {
    /// The given processes in their order, and then the ghosts.
    pub nodes: Vec<Node>,
    pub root: usize,
}

pub struct Node {
    pub kin: Kin,
    /// Those that it forks before it starts its session, if it does, and those afterwards.
    pub early: Vec<usize>,
    pub late: Vec<usize>,
}

impl Node {
    pub fn leads_session(&self) -> bool {
        self.kin.session == Some(self.kin.id)
    }
}

impl Shape {
    /// `None` if no order of forks gives this tree. `used` has all ids that a ghost must not get.
    pub fn plan(all: Vec<Kin>, (root, has_ended): (i32, bool), used: HashSet<i32>) -> Option<Self> {
        let mut shape = Self { nodes: Vec::new(), root: 0 };
        let mut indices: HashMap<_, _> = all.iter().map(|&kin| (kin.id, shape.add(kin))).collect();
        if indices.len() < all.len()
            || indices.contains_key(&root) == has_ended
            || used.iter().any(|&id| id < 1)
        {
            return None;
        }
        let sessions = all.iter().filter_map(|kin| Some((kin.session?, kin.session, kin.session)));
        let groups = all.iter().filter_map(|kin| Some((kin.group?, kin.group, kin.session)));
        for (id, group, session) in sessions.chain(groups).chain([(root, None, None)]) {
            indices.entry(id).or_insert_with(|| shape.add(ghost(id, group, session)));
        }
        shape.root = indices[&root];
        let mut children = vec![Vec::new(); shape.nodes.len()];
        for (index, kin) in all.iter().enumerate() {
            if let Some(parent) = kin.parent {
                children[*indices.get(&parent).filter(|_| index != shape.root)?].push(index);
            }
        }
        let mut free = (2..).filter(|id| !used.contains(id));
        for index in 0..shape.nodes.len() {
            let Kin { parent, .. } = shape.nodes[index].kin;
            if parent.is_none() {
                let session = shape.arrange(index, &children).flatten();
                if index != shape.root {
                    // An orphan is forked by a ghost, which its session's leader forks.
                    let parent = shape.add(ghost(free.next()?, session, session));
                    shape.nodes[parent].late.push(index);
                    match session {
                        Some(leader) => shape.nodes[indices[&leader]].late.push(parent),
                        None => shape.nodes[shape.root].early.push(parent),
                    }
                }
            }
        }
        // A process cannot go back to a group outside the job once it has led one.
        let can_join = |kin: &Kin| {
            kin.group.is_none_or(|group| {
                let leader = shape.nodes[indices[&group]].kin;
                leader.group.is_some() && leader.session == kin.session
            })
        };
        (shape.count(shape.root, None)? == shape.nodes.len() && all.iter().all(can_join))
            .then_some(shape)
    }

    fn add(&mut self, kin: Kin) -> usize {
        self.nodes.push(Node { kin, early: Vec::new(), late: Vec::new() });
        self.nodes.len() - 1
    }

    /// Sorts the descendants of a node into early and late. Returns the session that it must be
    /// forked in, unless any will do.
    fn arrange(&mut self, index: usize, children: &[Vec<usize>]) -> Option<Option<i32>> {
        let (session, leads) = (self.nodes[index].kin.session, self.nodes[index].leads_session());
        let mut needed = (!leads).then_some(session);
        for &child in &children[index] {
            match self.arrange(child, children) {
                Some(other) if leads && other != session => {
                    needed = Some(other);
                    self.nodes[index].early.push(child);
                }
                _ => self.nodes[index].late.push(child),
            }
        }
        needed
    }

    /// How many nodes come of one that is forked in `session`, if each ends up in its own.
    fn count(&self, index: usize, session: Option<i32>) -> Option<usize> {
        let node = &self.nodes[index];
        let early = node.early.iter().map(|&child| self.count(child, session));
        let late = node.late.iter().map(|&child| self.count(child, node.kin.session));
        let own = (node.leads_session() || node.kin.session == session).then_some(1);
        early.chain(late).chain([own]).sum()
    }
}

fn ghost(id: i32, group: Option<i32>, session: Option<i32>) -> Kin {
    Kin { id, parent: None, group, session, end_signal: libc::SIGCHLD }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is an id, a parent, a group and a session, with 0 for one outside the job.
    fn plan(all: &[[i32; 4]], has_ended: bool) -> Option<Shape> {
        let inside = |id: i32| (id > 0).then_some(id);
        let kin = |&[id, parent, group, session]: &[i32; 4]| Kin {
            parent: inside(parent),
            ..ghost(id, inside(group), inside(session))
        };
        let used = all.iter().flatten().copied().filter(|&id| id > 0).chain([10]).collect();
        Shape::plan(all.iter().map(kin).collect(), (10, has_ended), used)
    }

    #[test]
    fn a_child_from_before_a_new_session_is_forked_before_it() {
        let shape = plan(&[[10, 0, 10, 10], [11, 10, 0, 0], [12, 10, 10, 10]], false).unwrap();
        assert_eq!((&shape.nodes[0].early, &shape.nodes[0].late), (&vec![1], &vec![2]));
    }

    #[test]
    fn ghosts_stand_in_for_the_root_and_for_the_leaders_of_a_daemon() {
        let shape = plan(&[[14, 0, 13, 12]], true).unwrap();
        let ids: HashSet<_> = shape.nodes.iter().map(|node| node.kin.id).collect();
        assert!(
            [10, 12, 13, 14].iter().all(|id| ids.contains(id)) && ids.len() == shape.nodes.len()
        );
    }

    #[test]
    fn a_tree_that_forks_cannot_make_has_no_plan() {
        assert!(
            plan(&[[10, 0, 0, 0], [12, 10, 11, 11]], false).is_none(),
            "adopted from another session"
        );
        assert!(
            plan(&[[10, 0, 0, 0], [11, 12, 0, 0], [12, 11, 0, 0]], false).is_none(),
            "a circle"
        );
    }
}
