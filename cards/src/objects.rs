//! Which objects a card has, and which of them use which.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::command::{Cause, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Uar,
    Pd,
    Key,
    Eq,
    Cq,
    Qp,
    Dct,
    Srq,
    Xrcd,
    XrcSrq,
    Counters,
    TransportDomain,
    Sq,
    Rq,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
    FlowRule,
}

/// An object, by its kind and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(pub(crate) Kind, pub(crate) u32);

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.0 {
            Kind::Key => "memory key".into(),
            Kind::XrcSrq => "XRC SRQ".into(),
            Kind::Counters => "counter set".into(),
            Kind::TransportDomain => "transport domain".into(),
            Kind::FlowTable => "flow table".into(),
            Kind::FlowGroup => "flow group".into(),
            Kind::FlowRule => "flow rule".into(),
            initials => format!("{initials:?}").to_uppercase(),
        };
        write!(f, "{kind} {:#x}", self.1)
    }
}

#[derive(Debug)]
struct Entry {
    uses: Vec<Handle>,
    users: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Objects {
    live: BTreeMap<Handle, Entry>,
    /// The number that was last handed out for each kind.
    latest: BTreeMap<Kind, u32>,
}

impl Objects {
    /// Gives back the number, if the object exists.
    pub(crate) fn check(&self, kind: Kind, number: u32) -> Result<u32> {
        let handle = Handle(kind, number);
        match self.live.contains_key(&handle) {
            true => Ok(number),
            false => Err(Cause::BadHandle.because(format!("there is no {handle}"))),
        }
    }

    /// Makes an object with a number of the card's choice. Like firmware, this goes through all
    /// the numbers before it uses one again: the connection manager remembers those of QPs.
    pub(crate) fn create(
        &mut self,
        kind: Kind,
        numbers: Range<u32>,
        uses: &[Handle],
    ) -> Result<u32> {
        let next = self.latest.get(&kind).map_or(numbers.start, |latest| latest + 1);
        let mut in_turn = (next..numbers.end).chain(numbers.start..next);
        let number = in_turn.find(|&number| !self.live.contains_key(&Handle(kind, number)));
        let number = number.ok_or_else(|| {
            Cause::Exhausted.because(format!("the card has only {} of these", numbers.len()))
        })?;
        self.insert(kind, number, uses)?;
        self.latest.insert(kind, number);
        Ok(number)
    }

    /// Makes an object with a number of the driver's choice.
    pub(crate) fn insert(&mut self, kind: Kind, number: u32, uses: &[Handle]) -> Result {
        let handle = Handle(kind, number);
        if self.live.contains_key(&handle) {
            return Err(Cause::WrongState.because(format!("{handle} exists already")));
        }
        uses.iter().try_for_each(|used| self.check(used.0, used.1).map(drop))?;
        for &used in uses {
            self.live.entry(used).and_modify(|entry| entry.users += 1);
        }
        self.live.insert(handle, Entry { uses: uses.to_vec(), users: 0 });
        Ok(())
    }

    /// Destroys an object that no other uses, and gives back its number.
    pub(crate) fn remove(&mut self, kind: Kind, number: u32) -> Result<u32> {
        let handle = Handle(kind, self.check(kind, number)?);
        if self.live[&handle].users > 0 {
            let user = self.live.iter().find(|(_, entry)| entry.uses.contains(&handle));
            let user = user.map_or(handle, |(user, _)| *user);
            return Err(Cause::InUse.because(format!("{user} still uses {handle}")));
        }
        for used in self.live.remove(&handle).into_iter().flat_map(|entry| entry.uses) {
            self.live.entry(used).and_modify(|entry| entry.users -= 1);
        }
        Ok(number)
    }
}
